/** A JSON-RPC 2.0 client over any transport. */

const MAX_PENDING_CALLS = 64;

/** The page's own code for a call whose response was lost with the connection. */
export const CONNECTION_LOST = 0;
/** The error code of an answer or a reply that was sent, but whose effect was not observed. */
export const UNCONFIRMED = -32005;

/** An error response. `code` is one of the socket's error codes. */
export class RpcError extends Error {
  /** @param {NonNullable<RpcMessage["error"]>} error */
  constructor({ code, message, data }) {
    super(message);
    this.code = code;
    this.data = data;
  }
}

/** Matches responses to calls, and dispatches notifications to their handlers. */
export class RpcClient {
  /** @type {((message: RpcMessage) => void) | null} */
  send = null;
  /** @type {Map<unknown, (response: Pick<RpcMessage, "result" | "error">) => void>} */
  #pending = new Map();
  #lastId = 0;
  #handlers;

  /** @param {{[M in keyof Notifications]?: (params: Notifications[M]) => void}} handlers */
  constructor(handlers) {
    this.#handlers = new Map(Object.entries(handlers));
  }

  /**
   * Call `method`. The promise rejects with an Error whose message can be shown to the user.
   * @template {keyof Methods} M
   * @param {M} method
   * @param {Params<M>} params
   * @param {(result: Result<M>) => void} [onResult] runs before any later message is handled,
   *   which is not guaranteed for code after an `await`
   * @returns {Promise<Result<M>>}
   */
  call(method, params, onResult) {
    return new Promise((resolve, reject) => {
      if (!this.send || this.#pending.size >= MAX_PENDING_CALLS) {
        throw new Error("The daemon is not answering.");
      }
      const id = ++this.#lastId;
      this.#pending.set(id, (response) => {
        if (response.error) return reject(new RpcError(response.error));
        const result = /** @type {Result<M>} */ (response.result);
        onResult?.(result);
        resolve(result);
      });
      this.send({ jsonrpc: "2.0", id, method, params });
    });
  }

  /**
   * Send a notification, which has no response.
   * @param {string} method
   * @param {object} params
   */
  notify(method, params) {
    this.send?.({ jsonrpc: "2.0", method, params });
  }

  /**
   * Dispatch an incoming message. Unknown notifications are ignored, so that a newer daemon can add
   * some.
   * @param {RpcMessage} message
   */
  receive(message) {
    if (message.method) {
      this.#handlers.get(message.method)?.(/** @type {never} */ (message.params));
    } else {
      this.#pending.get(message.id)?.(message);
      this.#pending.delete(message.id);
    }
  }

  /** Reject every call that still awaits its response. */
  rejectPendingCalls() {
    const error = { code: CONNECTION_LOST, message: "The connection to the daemon was lost." };
    for (const settle of this.#pending.values()) settle({ error });
    this.#pending.clear();
  }
}
