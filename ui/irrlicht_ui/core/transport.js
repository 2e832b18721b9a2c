/** Transports JSON-RPC messages over pywebview or a WebSocket. No other module depends on which. */

import { computeHmac, toHex } from "./hmac.js";

/** @typedef {(message: RpcMessage) => void} MessageHandler */

const TOKEN_KEY = "irrlicht.token";
const MIN_RETRY_DELAY_MS = 250;
const MAX_RETRY_DELAY_MS = 8000;
const KEEPALIVE_TIMEOUT_MS = 15_000;
const CLOSE_WRONG_TOKEN = 4401;
const CLOSE_TOO_MANY_CLIENTS = 1013;
const NEW_ISSUE_URL = /^https:\/\/github\.com\/[\w-]+\/[\w.-]+\/issues\/new\?/;

/**
 * Open the transport for this environment, and pass incoming messages to `receive`.
 * @param {MessageHandler} receive
 * @returns {Promise<MessageHandler>} the send function, once the host is listening
 */
export async function openTransport(receive) {
  return location.protocol === "file:"
    ? openPywebviewTransport(receive)
    : openWebSocketTransport(receive);
}

/** @type {(receive: MessageHandler) => Promise<MessageHandler>} */
async function openPywebviewTransport(receive) {
  window.irrlicht = { receive };
  const bridge = await new Promise((resolve) => {
    const onReady = () => resolve(window.pywebview?.state);
    if (window.pywebview?.state) onReady();
    else window.addEventListener("pywebviewready", onReady, { once: true });
  });
  // pywebview handles each assignment in a separate thread; `seq` lets the host restore the order.
  let seq = 0;
  return (message) => {
    seq += 1;
    bridge.up = { seq, message };
  };
}

/**
 * Connect over a WebSocket, and emulate the `host.*` messages, since a browser has no host process.
 * Any program may be listening on the port, so the token is neither sent nor stored, and no message
 * is sent or accepted until the server has proved that it knows the token.
 * @type {(receive: MessageHandler) => MessageHandler}
 */
function openWebSocketTransport(receive) {
  /** @type {WebSocket | null} */
  let socket = null;
  const storedKey = popStoredKey();
  let token = popTokenFromUrl() ?? storedKey;
  let isAuthenticated = false;
  /** @type {string | undefined} */
  let version;
  let retryDelayMs = MIN_RETRY_DELAY_MS;
  let timer = 0;

  /** @type {(method: string, params?: object) => void} */
  const notifyPage = (method, params = {}) => receive({ jsonrpc: "2.0", method, params });

  function openSocket() {
    clearTimeout(timer);
    if (!token) return notifyPage("host.offline", { error: "missing_token" });
    const nonce = toHex(crypto.getRandomValues(new Uint8Array(24)));
    socket = new WebSocket(`ws://${location.host}/rpc`, ["irrlicht", `nonce.${nonce}`]);
    socket.onmessage = ({ data }) => {
      if (!isAuthenticated) return handleChallenge(data, nonce);
      resetKeepalive();
      const message = JSON.parse(data);
      if (message.method === "web.welcome") onWelcome(message.params);
      else receive(message);
    };
    socket.onclose = ({ code }) => closeAndRetry(code);
    resetKeepalive();
  }

  /** @type {(data: string, nonce: string) => void} */
  function handleChallenge(data, nonce) {
    try {
      const challenge = JSON.parse(data).params;
      const nonces = `${nonce} ${challenge.nonce}`;
      isAuthenticated = challenge.proofs.includes(computeHmac(token ?? "", `daemon ${nonces}`));
      if (isAuthenticated) return socket?.send(computeHmac(token ?? "", `page ${nonces}`));
    } catch {
      // A malformed challenge fails authentication.
    }
    closeAndRetry(CLOSE_WRONG_TOKEN);
  }

  /**
   * Restart the timer that pings a silent server and then disconnects. A lost network does not
   * close the socket, and the page would keep showing stale data.
   */
  function resetKeepalive() {
    clearTimeout(timer);
    timer = setTimeout(() => {
      sendMessage({ jsonrpc: "2.0", id: 0, method: "health.get" });
      timer = setTimeout(() => closeAndRetry(), KEEPALIVE_TIMEOUT_MS);
    }, KEEPALIVE_TIMEOUT_MS);
  }

  /** @param {number} [code] */
  function closeAndRetry(code) {
    clearTimeout(timer);
    if (socket) socket.onclose = null;
    socket?.close();
    socket = null;
    // Keep the reload key if the socket was authenticated: the daemon may still be running behind a
    // broken tunnel, and a reload also closes the socket.
    if (!isAuthenticated) popStoredKey();
    isAuthenticated = false;
    notifyPage("host.offline", { error: classifyCloseCode(code) });
    timer = setTimeout(openSocket, retryDelayMs);
    retryDelayMs = Math.min(2 * retryDelayMs, MAX_RETRY_DELAY_MS);
  }

  /** @param {{access: Access, version: string, token: string, reload_key: string}} welcome */
  function onWelcome(welcome) {
    token = welcome.token;
    storeReloadKey(welcome.reload_key);
    retryDelayMs = MIN_RETRY_DELAY_MS;
    version ??= welcome.version;
    if (version !== welcome.version) return location.reload();
    notifyPage("host.online", { access: welcome.access });
  }

  function reportVisibility() {
    notifyPage(document.hidden ? "host.hidden" : "host.shown");
  }

  function startTransport() {
    document.addEventListener("visibilitychange", () => {
      reportVisibility();
      if (!document.hidden && !socket) openSocket();
    });
    // Opening a URL that differs only in its fragment, the token, does not reload the page.
    window.addEventListener("hashchange", () => location.reload());
    reportVisibility();
    openSocket();
  }

  /** @type {MessageHandler} */
  function sendMessage(message) {
    if (isAuthenticated && socket?.readyState === WebSocket.OPEN)
      socket.send(JSON.stringify(message));
    else receive({ jsonrpc: "2.0", id: message.id, error: { code: 0, message: "No connection." } });
  }

  return (message) => {
    if (message.method === "host.ready") startTransport();
    else if (message.method === "host.open_report") openReport(message, receive);
    else if (!message.method?.startsWith("host.")) sendMessage(message);
  };
}

/** @type {(code: number | undefined) => ConnectionError} */
function classifyCloseCode(code) {
  if (code === CLOSE_WRONG_TOKEN) return "wrong_token";
  if (code === CLOSE_TOO_MANY_CLIENTS) return "too_many_clients";
  return "disconnected";
}

/** @type {(call: RpcMessage, receive: MessageHandler) => void} */
function openReport({ id, params }, receive) {
  const { url } = /** @type {Params<"host.open_report">} */ (params);
  if (!NEW_ISSUE_URL.test(url)) {
    const error = { code: 0, message: "That is not GitHub's page for a new issue." };
    return receive({ jsonrpc: "2.0", id, error });
  }
  window.open(url, "_blank", "noreferrer");
  receive({ jsonrpc: "2.0", id, result: {} });
}

/** Return the URL's token and remove it, so that no bookmark or shared screen can leak it. */
function popTokenFromUrl() {
  const token = /^#token=(\w+)/.exec(location.hash)?.[1];
  if (token) history.replaceState(null, "", location.pathname);
  return token;
}

/**
 * Store the reload key for this tab only: another tab may still run a page from a program that
 * previously had the port.
 * @param {string} reloadKey
 */
function storeReloadKey(reloadKey) {
  try {
    sessionStorage.setItem(TOKEN_KEY, reloadKey);
  } catch {
    // If the browser blocks site data, the user must open the link on every visit.
  }
}

/** Return and remove the stored reload key, or the token that 0.1 kept in `localStorage`. */
function popStoredKey() {
  try {
    const storedKey = sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
    return storedKey;
  } catch {
    return null;
  }
}
