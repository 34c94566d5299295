// Keep one answer of the daemon up to date, without taking more than about a tenth of the daemon's time.

const SHORTEST_REST_MS = 3000;
const PATIENCE_MS = 60000;

export class Feed {
  value = null;
  error = null;
  dueAt = Date.now(); // The next answer is expected at this time.
  #subject;
  #version;
  #request = null;
  #onAnswer;

  constructor(onAnswer) {
    this.#onAnswer = onAnswer;
  }

  // A new subject is asked for at once. The same one is asked for again after a rest, if its version has changed.
  follow(subject, path, version = path) {
    if (subject !== this.#subject) {
      this.#request?.abort();
      this.#subject = subject;
      this.dueAt = Math.min(this.dueAt, Date.now());
      this.#version = this.#request = this.value = this.error = null;
    } else if (this.#request || Date.now() < this.dueAt) {
      return;
    }
    if (!path) this.#version = this.value = this.error = null;
    else if (version !== this.#version || this.error) this.#ask(path, version);
  }

  async #ask(path, version) {
    const request = (this.#request = new AbortController());
    const began = Date.now();
    const signal = AbortSignal.any([request.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const { value, error } = await answer(path, signal);
    if (request.signal.aborted) return;
    this.#request = null;
    this.#version = version;
    this.value = value ?? this.value;
    this.error = error;
    const rest = error ? 0 : Math.min(9 * (Date.now() - began), PATIENCE_MS / 2);
    this.dueAt = Date.now() + Math.max(rest, SHORTEST_REST_MS);
    this.#onAnswer();
  }
}

async function answer(path, signal) {
  try {
    const reply = await fetch(path, { signal });
    const body = await reply.json();
    return reply.ok ? { value: body } : { error: body.message };
  } catch (error) {
    if (error.name === "TimeoutError") return { error: "the daemon does not answer; `broker doctor` may tell why" };
    return { error: "this page's server is out of reach; run `broker web` again, and open its new address" };
  }
}
