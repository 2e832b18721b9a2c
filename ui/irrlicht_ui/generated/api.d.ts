// Written by ui/generate_types.py from irrlicht_ipc.protocol. Do not edit.

declare namespace Api {
  interface AcceptParams {
    alert_id: string;
  }
  interface Action {
    action_id: string;
    request: ActionRequest;
    status: "proposed" | "running" | "done" | "failed" | "cancelled" | "expired" | "dry_run";
    proposed_by: "user" | "agent" | "guardian" | "advisor";
    proposed_at: number;
    expires_at: number;
    preview: string;
    warnings: Array<string>;
    targets: Array<Target>;
    target_count: number;
    frees_bytes: number;
    undo: string | null;
    outcome: string | null;
  }
  interface ActionEvent {
    action: Action;
  }
  interface ActionList {
    actions: Array<Action>;
    remedies: Array<Remedy>;
  }
  interface ActionParams {
    action_id: string;
  }
  interface ActionRequest {
    host?: string | null;
    kind: "stop_process" | "stop_children" | "pause_process" | "unpause_process" | "stop_paused" | "clean_leftovers" | "close_session" | "limit_session" | "remedy" | "change_setting";
    pid?: number | null;
    pid_birth?: number | null;
    subtree?: boolean;
    name?: string | null;
    value?: unknown;
    session_id?: string | null;
  }
  interface AdvisorStatus {
    enabled: boolean;
    busy: boolean;
    budget: Budget;
    tool_requests: Array<ToolRequest>;
    diagnoses: Array<Diagnosis>;
    problems: Record<string, string>;
  }
  interface AgentInfo {
    name: string;
    label: string;
    program: string;
    folder: string;
  }
  interface AgentList {
    agents: Array<AgentInfo>;
  }
  interface Alert {
    alert_id: string;
    host: string | null;
    kind: string;
    level: "watching" | "warning" | "critical";
    message: string;
    session_id: string | null;
    pid: number | null;
    process_name: string | null;
    rate_bytes_per_min: number | null;
    seconds_left: number | null;
    suggestion: ActionRequest | null;
    pause: ActionRequest | null;
    file: string | null;
    can_be_normal: boolean;
    raised_at: number;
    snoozed_until: number | null;
    resolved_at: number | null;
    outcome: string | null;
    outcome_subject: string | null;
  }
  interface AlertEvent {
    alert: Alert;
  }
  interface AlertList {
    alerts: Array<Alert>;
    recent: Array<Alert>;
  }
  interface AuditEntry {
    version: 1;
    at: number;
    event: string;
    action_id: string | null;
    kind: string;
    by: string;
    message: string;
    context: Record<string, unknown>;
  }
  interface AuditList {
    entries: Array<AuditEntry>;
  }
  interface AuditParams {
    host?: string | null;
    limit?: number;
  }
  interface Backfill {
    complete: boolean;
    done_bytes: number;
    total_bytes: number;
    unreadable: Array<string>;
  }
  interface Baseline {
    kind: "application" | "memory" | "load";
    application: string | null;
    normal: number;
    warns_at: number;
    hours: number;
    description: string;
  }
  interface Budget {
    level: "ok" | "warning" | "paused";
    spent_cents: number;
    limit_cents: number;
    free_requests: number;
    free_requests_limit: number;
    resets_at: number;
  }
  interface ChangedFile {
    path: string;
    status: "added" | "modified" | "deleted" | "renamed";
    added: number | null;
    removed: number | null;
  }
  interface Changes {
    work_tree: string;
    files: Array<ChangedFile>;
    omitted: number;
  }
  interface ChatEvent {
    message: ChatMessage;
  }
  interface ChatHistory {
    messages: Array<ChatMessage>;
  }
  interface ChatMessage {
    message_id: number;
    role: "user" | "assistant";
    text: string;
    done: boolean;
    answered_by: string | null;
    activity: string | null;
    problem: string | null;
    at: number;
  }
  interface ChatParams {
    text: string;
    session_id?: string | null;
    alert_id?: string | null;
  }
  interface ChatStarted {
    message_id: number;
  }
  interface Clue {
    source: "process" | "status_file" | "server" | "terminal" | "hook" | "transcript";
    says: string;
    at: number | null;
  }
  interface Codebase {
    name: string;
    status: string | null;
    worktrees: Array<Worktree>;
  }
  interface Consumer {
    name: string;
    session_id: string | null;
    memory_bytes: number;
    growth_bytes_per_min: number;
    cpu_pct: number;
    processes: number;
  }
  interface CrashRecord {
    source: string;
    text: string;
  }
  interface DaemonStatus {
    version: string;
    pid: number;
    uptime_s: number;
    cpu_s: number;
    memory_bytes: number;
    clients: number;
    tasks: number;
    sources: Array<SourceHealth>;
    skipped_rows: Record<string, number>;
    last_hook_at: Record<string, number>;
    config_error: string | null;
  }
  interface DataGap {
    kind: string;
    message: string;
    host: string | null;
  }
  interface DataGapList {
    gaps: Array<DataGap>;
  }
  interface DiagnoseParams {
    alert_id?: string | null;
  }
  interface Diagnosis {
    tier: 1 | 2;
    verdict: "normal_high_usage" | "investigate" | "urgent" | "critical";
    confidence: number;
    reason: string;
    suggestions: Array<Suggestion>;
    alert_id: string | null;
    provider: string;
    at: number;
  }
  interface Disclosure {
    recipients: Array<string>;
    summary: Array<string>;
    sample: string;
  }
  interface Disk {
    level: "healthy" | "elevated" | "critical";
    path: string;
    free_bytes: number;
    total_bytes: number;
  }
  interface Done {
  }
  interface Explanation {
    summary: string;
    clues: Array<Clue>;
    rules: Array<StateRule>;
  }
  interface Extra {
    state: "missing" | "fetching" | "installed";
    size_mb: number;
    progress: string | null;
  }
  interface ExtraParams {
    name: "advisor" | "mcp" | "otlp" | "push" | "web";
  }
  interface ForgetLostParams {
    session_ids: Array<string>;
  }
  interface ForgetParams {
    what?: "all" | "baselines" | "preferences";
    name?: string | null;
  }
  interface Gauge {
    level: "healthy" | "elevated" | "critical";
    used_pct: number | null;
    used_bytes: number;
    total_bytes: number;
  }
  interface Gpu {
    name: string;
    used_pct: number | null;
    memory_used_bytes: number | null;
    memory_total_bytes: number | null;
    processes: Array<GpuProcess>;
  }
  interface GpuList {
    gpus: Array<Gpu>;
  }
  interface GpuProcess {
    pid: number;
    name: string | null;
    session_id: string | null;
    memory_bytes: number | null;
    used_pct: number | null;
  }
  interface Health {
    level: "healthy" | "elevated" | "critical";
    memory: Gauge;
    swap: Gauge;
    load: Load;
    pressure: Pressure | null;
    disk: Disk | null;
    growth_bytes_per_hour: number | null;
    sampled_at: number;
  }
  interface HealthEvent {
    health: Health;
  }
  interface History {
    points: Array<HistoryPoint>;
  }
  interface HistoryParams {
    host?: string | null;
    span_s?: number;
  }
  interface HistoryPoint {
    at: number;
    memory_pct: number;
    swap_pct: number | null;
    load: number;
    largest: Array<Share>;
  }
  interface Hit {
    session_id: string;
    adapter: string;
    project: string | null;
    branch: string | null;
    cwd: string | null;
    title: string | null;
    at: number;
    excerpt: string;
    is_running: boolean;
    resume_command: string | null;
  }
  interface Hoard {
    session_id: string;
    holder: string;
    name: string;
    count: number;
    memory_bytes: number;
    suggestion: ActionRequest;
  }
  interface HookRecord {
    version?: 1;
    agent: string;
    at: number;
    parent_pid?: number | null;
    env?: Record<string, string>;
    payload: Record<string, unknown>;
  }
  interface Host {
    name: string;
    via: string;
    state: "connecting" | "connected" | "unreachable";
    problem: string | null;
    fix: string | null;
    version: string | null;
    read_only: boolean;
    stale_since: number | null;
    health: Health | null;
  }
  interface HostEvent {
    host: Host;
  }
  interface HostList {
    hosts: Array<Host>;
  }
  interface HostParams {
    host?: string | null;
  }
  interface IdleSession {
    session_id: string;
    since: number;
    memory_bytes: number;
  }
  interface Incident {
    incident_id: string;
    host: string | null;
    kind: "alert" | "crash" | "shutdown";
    level: "warning" | "critical";
    title: string;
    application: string | null;
    started_at: number;
    ended_at: number | null;
    seen: boolean;
    version: 1;
    conclusion: string;
    evidence: Array<string>;
    culprit: Process | null;
    memory_total_bytes: number;
    points: Array<HistoryPoint>;
    timeline: Array<IncidentTimelineEntry>;
    processes: Array<Process>;
    sessions: Array<Resumable>;
    diagnoses: Array<Diagnosis>;
    actions: Array<AuditEntry>;
    crash_records: Array<CrashRecord>;
    kills: Array<Kill>;
    alert_kind: string | null;
  }
  interface IncidentEvent {
    incident: IncidentSummary;
  }
  interface IncidentList {
    incidents: Array<IncidentSummary>;
  }
  interface IncidentParams {
    incident_id: string;
  }
  interface IncidentSummary {
    incident_id: string;
    host: string | null;
    kind: "alert" | "crash" | "shutdown";
    level: "warning" | "critical";
    title: string;
    application: string | null;
    started_at: number;
    ended_at: number | null;
    seen: boolean;
  }
  interface IncidentTimelineEntry {
    at: number;
    text: string;
  }
  interface JumpParams {
    session_id?: string | null;
    notify?: boolean;
  }
  interface Jumped {
    session_id: string;
    reached: "pane" | "window" | "nothing";
    message: string;
    is_guess: boolean;
  }
  interface KeepParams {
    pid: number;
    keep?: boolean;
  }
  interface Kill {
    at: number;
    killer: "kernel" | "limit" | "systemd-oomd" | "earlyoom" | "jetsam";
    is_certain: boolean;
    pid: number | null;
    name: string | null;
    memory_bytes: number | null;
    unit: string | null;
    limit_bytes: number | null;
  }
  interface Learned {
    hours: number;
    note: string | null;
    baselines: Array<Baseline>;
    preferences: Array<Preference>;
    patterns: Array<Pattern>;
  }
  interface Leftover {
    pid: number;
    pid_birth: number;
    name: string;
    command: string;
    session_id: string;
    session_name: string;
    evidence: string;
    since: number;
    memory_bytes: number;
    processes: number;
    ports: Array<number>;
  }
  interface LeftoverList {
    leftovers: Array<Leftover>;
    kept: Array<Leftover>;
    hoards: Array<Hoard>;
    idle_sessions: Array<IdleSession>;
  }
  interface Limit {
    session_id: string;
    limit_bytes: number;
    method: "scope" | "watch";
    description: string;
    from_config: boolean;
  }
  interface LimitList {
    limits: Array<Limit>;
  }
  interface LinkParams {
    machine: string;
  }
  interface LinkState {
    daemon_id: string;
    version: string;
    health: Health;
    sessions: Array<Session>;
    alerts: Array<Alert>;
    prompts: Array<Prompt>;
    paused: Array<Pause>;
    limits: Array<Limit>;
    actions: Array<Action>;
    incidents: Array<IncidentSummary>;
    gaps: Array<DataGap>;
  }
  interface Load {
    level: "healthy" | "elevated" | "critical";
    avg_1m: number;
    avg_5m: number;
    avg_15m: number;
    cores: number;
  }
  interface LostList {
    sessions: Array<Resumable>;
  }
  interface Metrics {
    msgs_per_min: number | null;
    elapsed_s: number | null;
    tokens_in: number | null;
    context_capacity: number | null;
    context_used_pct: number | null;
    compaction_near: boolean;
    usage: Usage | null;
    cost_usd: number | null;
    total_cost_usd: number | null;
    priced_usd: number | null;
    total_priced_usd: number | null;
    memory_bytes: number | null;
    memory_growth_bytes_per_min: number | null;
    cpu_pct: number | null;
  }
  interface MissingPrice {
    model: string;
    tier: string;
    rates: Array<string>;
  }
  interface Notice {
    key: string;
    level: "info" | "warning" | "critical";
    title: string;
    body: string;
    brief: string | null;
    session_id: string | null;
    host: string | null;
    lasts: boolean;
    is_update: boolean;
    is_silent: boolean;
    actions: Array<ActionRequest>;
  }
  interface NoticeEvent {
    notice: Notice;
  }
  interface NoticeWithdrawn {
    key: string;
    host: string | null;
  }
  interface OpenParams {
    session_id: string;
    target: "transcript" | "terminal" | "editor";
  }
  interface OpenRpcDocument {
    openrpc: string;
    info: Record<string, unknown>;
    methods: Array<Record<string, unknown>>;
    components: Record<string, unknown>;
  }
  interface Option {
    label: string;
    description: string;
  }
  interface Orchestrator {
    adapter: "gastown";
    root: string;
    running: boolean;
    stale: boolean;
    problem: string | null;
    updated_at: number | null;
    global_agents: Array<Worker>;
    codebases: Array<Codebase>;
    work_units: Array<WorkUnit>;
  }
  interface OrchestratorEvent {
    orchestrator: Orchestrator | null;
  }
  interface Params {
  }
  interface Pattern {
    names: Array<string>;
    hours_together: number;
    pressed_together: number;
    hours_otherwise: number;
    pressed_otherwise: number;
    description: string;
    suggestion: string;
  }
  interface Pause {
    pid: number;
    host: string | null;
    pid_birth: number;
    name: string;
    subject: string;
    session_id: string | null;
    cause: "asked" | "crisis" | "limit";
    since: number;
    processes: number;
    memory_bytes: number;
    unpause: ActionRequest;
    stop: ActionRequest;
  }
  interface PauseList {
    paused: Array<Pause>;
  }
  interface PostMortem {
    markdown: string;
  }
  interface Preference {
    kind: string;
    subject: string | null;
    quiet_up_to: number | null;
    description: string;
  }
  interface Pressure {
    level: "healthy" | "elevated" | "critical";
    stalled_pct: number | null;
  }
  interface Prices {
    bundled_version: string;
    fetched_at: number | null;
    missing: Array<MissingPrice>;
  }
  interface Process {
    pid: number;
    pid_birth: number;
    ppid: number;
    name: string;
    command: string;
    session_id: string | null;
    application: string;
    memory_bytes: number;
    growth_bytes_per_min: number;
    cpu_pct: number;
    protected: boolean;
    can_stop: boolean;
    host: string | null;
  }
  interface ProcessList {
    processes: Array<Process>;
    consumers: Array<Consumer>;
    sampled_at: number;
  }
  interface ProcessParams {
    host?: string | null;
    session_id?: string | null;
    by?: "memory" | "cpu";
    limit?: number;
  }
  interface Prompt {
    prompt_id: string;
    digest: string;
    session_id: string;
    subagent_id: string | null;
    kind: "permission" | "plan" | "question";
    tool: string;
    body: string;
    is_diff: boolean;
    questions: Array<Question>;
    asked_at: number;
  }
  interface PromptAnswer {
    prompt_id: string;
    digest?: string | null;
    allow?: boolean;
    answers?: Record<string, Array<string>>;
    message?: string | null;
  }
  interface PromptList {
    prompts: Array<Prompt>;
  }
  interface PromptOutcome {
    decision: Record<string, unknown> | null;
  }
  interface PromptRequest {
    session_id: string;
    agent_id?: string | null;
    tool_name: string;
    tool_input: Record<string, unknown>;
    at: number;
  }
  interface Question {
    question: string;
    options: Array<Option>;
    multiple: boolean;
  }
  interface Quota {
    adapter: string;
    profile: string | null;
    window: "five_hour" | "weekly";
    used_pct: number;
    resets_at: number;
    reported_at: number;
  }
  interface QuotaList {
    quotas: Array<Quota>;
  }
  interface Remedy {
    name: string;
    description: string;
  }
  interface Reopened {
    session_id: string;
    ok: boolean;
    message: string;
  }
  interface ReopenedList {
    sessions: Array<Reopened>;
  }
  interface Replied {
    session_id: string;
    message: string;
  }
  interface ReplyParams {
    session_id: string;
    state_since?: number | null;
    text: string;
  }
  interface ReportDraft {
    incident_id: string;
    grounds: string;
    title: string;
    body: string;
    repository: string | null;
    url: string | null;
  }
  interface RequestList {
    output_tokens: Record<string, unknown>;
    cursor: string | null;
  }
  interface RequestListParams {
    sessions: Array<string>;
    since?: number;
    cursor?: string | null;
  }
  interface RequestSumParams {
    by?: "day" | "project" | "branch" | "model" | "session";
    keys: Array<string>;
  }
  interface Resumable {
    session_id: string;
    adapter: string;
    project: string | null;
    branch: string | null;
    title: string | null;
    state: string;
    cwd: string | null;
    command: string | null;
    last_seen_at: number;
    lost: boolean;
  }
  interface ResumeParams {
    session_ids: Array<string>;
    where?: "tmux" | "terminal" | null;
    wait_s?: number;
  }
  interface SearchParams {
    words: string;
    cursor?: string | null;
  }
  interface SearchStep {
    hits: Array<Hit>;
    scanned_bytes: number;
    total_bytes: number;
    cursor: string | null;
  }
  interface SelectedPane {
    attach: Array<string>;
    is_viewed: boolean;
    ssh_port: number | null;
  }
  interface Session {
    version: 1;
    session_id: string;
    host: string | null;
    stale_since: number | null;
    adapter: string;
    state: "working" | "waiting" | "finished";
    reason: string;
    confidence: "high" | "low";
    evidence: "process" | "status_file" | "server" | "terminal" | "hook" | "transcript";
    state_since: number;
    idle: boolean;
    question: string | null;
    tool: string | null;
    error: string | null;
    last_words: string | null;
    need: "blocked" | "failed" | "question" | "unseen" | null;
    seen: boolean;
    dismissed: boolean;
    crashed: boolean;
    incident_id: string | null;
    model: string | null;
    cwd: string | null;
    transcript_path: string | null;
    project: string | null;
    branch: string | null;
    title: string | null;
    renamed: boolean;
    pid: number | null;
    pid_birth: number | null;
    pid_proven: boolean;
    pid_shared: boolean;
    pane: string | null;
    terminal_only_reason: string | null;
    parent_session_id: string | null;
    first_seen: number;
    active_at: number | null;
    updated_at: number;
    metrics: Metrics;
    look: "waiting" | "error" | "working" | "finished" | "ready" | "idle" | "exited";
    label: string;
    stale: boolean;
    rank: number;
    counted: boolean;
  }
  interface SessionEvent {
    session: Session;
  }
  interface SessionList {
    sessions: Array<Session>;
  }
  interface SessionParams {
    session_id: string;
  }
  interface SettingParams {
    key: string;
    value: unknown;
  }
  interface Settings {
    config: Record<string, Record<string, unknown>>;
    error: string | null;
  }
  interface SettingsEvent {
    settings: Settings;
  }
  interface Share {
    name: string;
    memory_bytes: number;
    session_id?: string | null;
    agent_pid?: number | null;
  }
  interface ShownParams {
    session_id: string;
    state_since?: number | null;
  }
  interface Snapshot {
    version: string;
    sessions: Array<Session>;
    health: Health;
    settings: Settings;
    quotas: Array<Quota>;
    alerts: Array<Alert>;
    orchestrator: Orchestrator | null;
    agents: Array<AgentInfo>;
    leftovers: LeftoverList | null;
    actions: Array<Action>;
    paused: Array<Pause>;
    limits: Array<Limit>;
    prompts: Array<Prompt>;
    incidents: Array<IncidentSummary>;
    chat: Array<ChatMessage>;
    advisor: AdvisorStatus | null;
    hosts: Array<Host>;
    gaps: Array<DataGap>;
  }
  interface SnoozeParams {
    alert_id: string;
    minutes?: number;
  }
  interface SourceHealth {
    name: string;
    ok: boolean;
    problem: string | null;
    restarts: number;
    detail: string | null;
    gaps: Array<DataGap>;
  }
  interface Span {
    state: "working" | "waiting" | "finished";
    reason: string;
    start: number;
    end: number;
  }
  interface StateRule {
    stage: string;
    name: string;
    description: string;
  }
  interface Suggestion {
    kind: "notify" | "suggest_action" | "stop_process" | "reboot";
    text: string;
    action_id: string | null;
  }
  interface Tail {
    entries: Array<TailEntry>;
    session_id: string | null;
  }
  interface TailEntry {
    at: number;
    role: "user" | "agent" | "tool" | "note";
    text: string;
  }
  interface TailParams {
    session_id: string;
    limit?: number;
  }
  interface Target {
    pid: number;
    name: string;
    command: string;
    memory_bytes: number;
    protected: boolean;
  }
  interface Timeline {
    tracks: Array<Track>;
  }
  interface TimelineParams {
    since: number;
  }
  interface ToolAnswer {
    request_id: string;
    allow: boolean;
  }
  interface ToolRequest {
    request_id: string;
    tool: string;
    arguments: string;
    expires_at: number;
  }
  interface Track {
    session_id: string;
    adapter: string;
    project: string | null;
    branch: string | null;
    title: string | null;
    spans: Array<Span>;
    working_s: number;
    waiting_s: number;
  }
  interface Usage {
    input: number;
    output: number;
    cache_read: number;
    cache_write: number;
  }
  interface UsageParams {
    by?: "day" | "project" | "branch" | "model" | "session";
    since?: number;
    days?: number | null;
    first_day?: string | null;
    without?: Array<string>;
  }
  interface UsageReport {
    rows: Array<UsageRow>;
    total: UsageRow;
    backfill: Backfill;
    since: number;
    today: string;
    first_day: string | null;
    hosts: Array<UsageRow>;
    missing_hosts: Array<string>;
    gaps: Array<DataGap>;
  }
  interface UsageRow {
    key: string | null;
    project: string | null;
    usage: Usage;
    cost_usd: number | null;
    priced_usd: number;
    unpriced_models: Array<string>;
    first_at: number | null;
  }
  interface UsageRows {
    rows: Array<UsageRow>;
  }
  interface WebLinks {
    local: string | null;
    once: string | null;
    network: Array<string>;
    problems: Array<string>;
  }
  interface WorkUnit {
    id: string;
    codebase: string | null;
    worker: string;
  }
  interface Worker {
    name: string;
    role: string;
    state: string | null;
    work_unit: string | null;
    session_ids: Array<string>;
  }
  interface Worktree {
    path: string;
    workers: Array<Worker>;
  }
  interface Methods {
    "daemon.status": { params: Params; result: DaemonStatus };
    "gaps.list": { params: Params; result: DataGapList };
    "rpc.discover": { params: Params; result: OpenRpcDocument };
    "config.get": { params: Params; result: Settings };
    "config.set": { params: SettingParams; result: Settings };
    "extras.get": { params: ExtraParams; result: Extra };
    "extras.add": { params: ExtraParams; result: Extra };
    "events.subscribe": { params: Params; result: Snapshot };
    "agents.list": { params: Params; result: AgentList };
    "sessions.list": { params: Params; result: SessionList };
    "sessions.get": { params: SessionParams; result: Session };
    "sessions.tail": { params: TailParams; result: Tail };
    "sessions.open": { params: OpenParams; result: Done };
    "sessions.jump": { params: JumpParams; result: Jumped };
    "sessions.seen": { params: ShownParams; result: Done };
    "sessions.dismiss": { params: ShownParams; result: Done };
    "sessions.undismiss": { params: ShownParams; result: Done };
    "sessions.reply": { params: ReplyParams; result: Replied };
    "sessions.changes": { params: SessionParams; result: Changes };
    "sessions.search": { params: SearchParams; result: SearchStep };
    "sessions.explain": { params: SessionParams; result: Explanation };
    "sessions.timeline": { params: TimelineParams; result: Timeline };
    "prompts.list": { params: Params; result: PromptList };
    "prompts.answer": { params: PromptAnswer; result: Done };
    "prompts.ask": { params: PromptRequest; result: PromptOutcome };
    "notifications.check": { params: Params; result: Done };
    "notifications.push": { params: Params; result: Done };
    "hosts.list": { params: Params; result: HostList };
    "link.open": { params: LinkParams; result: LinkState };
    "link.select": { params: SessionParams; result: SelectedPane };
    "hooks.deliver": { params: HookRecord; result: Done };
    "orchestrator.get": { params: Params; result: OrchestratorEvent };
    "usage.report": { params: UsageParams; result: UsageReport };
    "usage.list_requests": { params: RequestListParams; result: RequestList };
    "usage.sum_requests": { params: RequestSumParams; result: UsageRows };
    "prices.get": { params: Params; result: Prices };
    "prices.reload": { params: Params; result: Prices };
    "quota.list": { params: Params; result: QuotaList };
    "health.get": { params: HostParams; result: Health };
    "health.history": { params: HistoryParams; result: History };
    "gpu.list": { params: HostParams; result: GpuList };
    "processes.list": { params: ProcessParams; result: ProcessList };
    "alerts.list": { params: Params; result: AlertList };
    "alerts.snooze": { params: SnoozeParams; result: Done };
    "alerts.accept": { params: AcceptParams; result: Done };
    "learning.get": { params: Params; result: Learned };
    "learning.forget": { params: ForgetParams; result: Learned };
    "leftovers.list": { params: Params; result: LeftoverList };
    "leftovers.keep": { params: KeepParams; result: Done };
    "actions.propose": { params: ActionRequest; result: Action };
    "actions.confirm": { params: ActionParams; result: Action };
    "actions.cancel": { params: ActionParams; result: Action };
    "actions.list": { params: Params; result: ActionList };
    "paused.list": { params: Params; result: PauseList };
    "limits.list": { params: Params; result: LimitList };
    "audit.list": { params: AuditParams; result: AuditList };
    "incidents.list": { params: Params; result: IncidentList };
    "incidents.get": { params: IncidentParams; result: Incident };
    "incidents.markdown": { params: IncidentParams; result: PostMortem };
    "incidents.seen": { params: IncidentParams; result: Done };
    "incidents.draft": { params: IncidentParams; result: ReportDraft };
    "recovery.list": { params: Params; result: LostList };
    "recovery.resume": { params: ResumeParams; result: ReopenedList };
    "recovery.forget": { params: ForgetLostParams; result: LostList };
    "chat.send": { params: ChatParams; result: ChatStarted };
    "chat.history": { params: Params; result: ChatHistory };
    "chat.stop": { params: Params; result: Done };
    "chat.clear": { params: Params; result: Done };
    "advisor.status": { params: Params; result: AdvisorStatus };
    "advisor.disclosure": { params: Params; result: Disclosure };
    "advisor.diagnose": { params: DiagnoseParams; result: ChatStarted };
    "advisor.permit": { params: ToolAnswer; result: Done };
    "web.links": { params: Params; result: WebLinks };
    "web.renew": { params: Params; result: WebLinks };
  }
  interface Notifications {
    session_created: SessionEvent;
    session_updated: SessionEvent;
    session_deleted: SessionEvent;
    health_updated: HealthEvent;
    alert_raised: AlertEvent;
    alert_updated: AlertEvent;
    alert_resolved: AlertEvent;
    learning_updated: Learned;
    leftovers_updated: LeftoverList;
    action_updated: ActionEvent;
    paused_updated: PauseList;
    limits_updated: LimitList;
    incident_updated: IncidentEvent;
    notice_posted: NoticeEvent;
    notice_withdrawn: NoticeWithdrawn;
    prompts_updated: PromptList;
    orchestrator_state: OrchestratorEvent;
    quota_updated: QuotaList;
    settings_updated: SettingsEvent;
    chat_updated: ChatEvent;
    chat_cleared: Done;
    advisor_updated: AdvisorStatus;
    host_updated: HostEvent;
    host_removed: HostEvent;
    gaps_updated: DataGapList;
  }
}
