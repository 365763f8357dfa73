// Keeping the latest of a conversation in sight, until the reader scrolls away.

const NEAR = 40;
const AFTER_A_CLICK_MS = 600;

export class Scrolling {
  #thread;
  /** `start` stops at the beginning of the latest answer, `end` follows all of it, and `free` leaves things alone. */
  #mode = "start";
  #set = 0;
  #stillUntil = 0;

  constructor(thread, signal) {
    this.#thread = thread;
    const sizes = new ResizeObserver(() => this.settle());
    sizes.observe(thread);
    signal.addEventListener("abort", () => sizes.disconnect());
    thread.addEventListener("scroll", () => this.#scrolled());
    thread.addEventListener("click", ({ target }) => {
      // Nothing may slide under the second half of a double click, and what the reader opens stays where it is.
      if (target.closest("summary, .earlier")) this.#mode = "free";
      this.#stillUntil = performance.now() + AFTER_A_CLICK_MS;
      setTimeout(() => this.settle(), AFTER_A_CLICK_MS + 10);
    });
  }

  /** The reader has sent a message, or with `unlessAway` a new task has come. */
  restart({ unlessAway = false } = {}) {
    if (!unlessAway || this.#mode !== "free") [this.#mode, this.#stillUntil] = ["start", 0];
  }

  settle() {
    if (this.#mode === "free" || performance.now() < this.#stillUntil) return;
    this.#thread.scrollTop = this.#mode === "end" ? this.#end() : this.#start();
    this.#set = this.#thread.scrollTop;
  }

  #scrolled() {
    const { scrollTop } = this.#thread;
    if (Math.abs(scrollTop - this.#set) < 2) return; // That was our own doing.
    this.#set = scrollTop;
    if (this.#end() - scrollTop > NEAR) this.#mode = "free";
    else this.#mode = scrollTop > this.#start() + NEAR ? "end" : "start";
  }

  #end() {
    return this.#thread.scrollHeight - this.#thread.clientHeight;
  }

  #start() {
    const latest = this.#thread.lastElementChild?.querySelector(".answer, .draft, .approval:not(.decided)");
    return Math.min(this.#end(), latest ? latest.offsetTop - 12 : Infinity);
  }
}
