// Things that the server is asked for only when they are drawn.

const changes = new EventTarget();

/** Goes up with each arrival, so that a drawing can tell that it may be out of date. */
export const arrivals = { count: 0 };

export function onArrival(signal, listener) {
  changes.addEventListener("arrival", listener, { signal });
}

export function arrived() {
  changes.dispatchEvent(new Event("arrival"));
}

/** Once the server answers again, whatever failed is fetched anew, and all that tells of the failure is redrawn. */
export function askAgain() {
  changes.dispatchEvent(new Event("again"));
  arrivals.count++;
  arrived();
}

/** Remembers the latest `room` answers of `load(...given)`. */
export class Remote {
  #found = new Map();
  #load;
  #room;
  #dispose;

  constructor(load, room, dispose = () => {}) {
    [this.#load, this.#room, this.#dispose] = [load, room, dispose];
    changes.addEventListener("again", () => {
      for (const [key, { problem }] of [...this.#found]) if (problem?.isOutage) this.ask(...JSON.parse(key));
    });
  }

  /** Gives `{ value }`, `{ problem }`, or `{}` while it is on its way or has not been asked for. */
  peek(...given) {
    return this.#found.get(JSON.stringify(given)) ?? {};
  }

  /** Asks, unless it has. After a problem it asks again. */
  async ask(...given) {
    const key = JSON.stringify(given);
    if (this.#found.has(key) && !this.#found.get(key).problem) return;
    this.#found.set(key, {});
    const answer = await this.#load(...given).then(
      (value) => ({ value }),
      (problem) => ({ problem }),
    );
    this.#found.set(key, answer);
    for (const [old, { value }] of [...this.#found].slice(0, -this.#room)) {
      if (value) this.#dispose(value);
      this.#found.delete(old);
    }
    arrivals.count++;
    arrived();
  }
}
