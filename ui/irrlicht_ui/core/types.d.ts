// The page's own types. The socket's are in the namespace `Api`, in generated/.

type Methods = Api.Methods & { "host.open_report": { params: { url: string }; result: object } };
type Params<M extends keyof Methods> = Methods[M]["params"];
type Result<M extends keyof Methods> = Methods[M]["result"];

type Notifications = Api.Notifications & {
  "host.online": { tray_version?: string; access?: Access };
  "host.offline": { error?: ConnectionError };
  "host.shown": { showing?: number };
  "host.hidden": object;
};

type RpcMessage = {
  jsonrpc: "2.0";
  id?: number | null;
  method?: string;
  params?: object;
  result?: unknown;
  error?: { code: number; message: string; data?: { value_errors?: string[] } };
};

/** The popover has full access, a local browser may read and chat, and others see only metrics. */
type Access = "full" | "read" | "figures";

type ConnectionError = "missing_token" | "wrong_token" | "too_many_clients" | "disconnected";

type Level = Api.Health["level"];

/** A session in the state in which it was displayed. */
type DisplayedSession = Pick<Api.Session, "session_id" | "state_since">;

/** The state of the open confirmation dialog. */
type ConfirmationState = {
  id: number;
  label: string;
  /** Null until the daemon returns the preview, and if it refuses the request. */
  action: Api.Action | null;
  /** Whether a call awaits its response. */
  isPending: boolean;
  errorMessage: string | null;
};

/** The daemon's snapshot, updated by its events, and the state of the user interface. */
type State = Omit<Api.Snapshot, "version" | "sessions" | "health" | "settings" | "actions"> & {
  connection: "connecting" | "online" | "offline";
  /** Why a browser is offline. */
  connectionError: ConnectionError | null;
  access: Access;
  visible: boolean;
  /** Epoch seconds. It advances every `ui.refresh_seconds`, and drives all clocks and polls. */
  now: number;
  version: string | null;
  trayVersion: string | null;
  sessions: ReadonlyMap<string, Api.Session>;
  health: Api.Health | null;
  settings: Api.Settings | null;
  /** Actions that wait for a confirmation, oldest first. */
  proposals: readonly Api.Action[];
  view: keyof typeof import("../app.js").VIEWS;
  /** The text that filters the session list; null while the filter field is closed. */
  filter: string | null;
  expandedIds: ReadonlySet<string>;
  /** Assigning a new object moves the focus to the head of the queue. */
  focusRequest: object;
  /** What the user has answered or dismissed since the page was shown, oldest first. */
  handled: readonly (DisplayedSession & { prompt_id?: string })[];
  /** The dismissals that Ctrl+Z can undo, oldest first. */
  dismissals: readonly DisplayedSession[];
  /** Why the last key or click was ignored. */
  inputHint: string | null;
  /** The result of the latest jump, if it did not reach the session's pane. */
  jumpResult: Api.Jumped | null;
  /** The session in the tail view, and the search hit from which it was opened, if any. */
  tailed: { id: string; hit?: Api.Hit } | null;
  /** Whether the History view shows the incident list instead of a period's usage. */
  isIncidentListOpen: boolean;
  /** The id of the incident in the post-mortem view. */
  incident: string | null;
  /** The unclean shutdowns whose post-mortem has already been opened automatically. */
  openedShutdownIds: ReadonlySet<string>;
  confirmation: ConfirmationState | null;
  /** Whether the dialog that turns the advisor on is open. */
  isDisclosureOpen: boolean;
  /** Which document about the incident is open in a dialog. */
  documentKind: "markdown" | "report" | null;
  /** What the open dialog would delete, and the callback that receives the remaining data. */
  forgetRequest: { params: Api.ForgetParams; onDone(remaining: Api.Learned): void } | null;
  /** The error message of the user's last failed operation. */
  errorMessage: string | null;
};

type VNode = import("preact").VNode<object>;
type Children = import("preact").ComponentChildren;
type Ref<E = HTMLElement> = { current: E | null };
type Component<Props = { state: State }> = (props: Props) => Children;

/** A component for the main area. `visit` increments each time that it becomes the current view. */
type View = Component<{ state: State; visit: number }>;

type Elements = import("preact").JSX.IntrinsicElements;
type Nullable<T> = { [K in keyof T]?: T[K] | null };
type Attributes<Tag extends keyof Elements> = Nullable<Omit<Elements[Tag], "ref">> & {
  [data: `data-${string}`]: string | boolean | null | undefined;
  ref?: Ref<Element>;
};

type CreateElement = {
  <Tag extends keyof Elements>(
    tag: Tag,
    attributes: string | Attributes<Tag>,
    ...children: Children[]
  ): VNode;
  <P>(type: Component<P>, props: NoInfer<P> & { key?: unknown }, ...children: Children[]): VNode;
};

interface Window {
  pywebview?: { state?: { up?: { seq: number; message: RpcMessage } } };
  irrlicht: { receive(message: RpcMessage): void };
}
