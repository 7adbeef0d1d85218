// One picture's points while they are edited. The browser holds a change only until the folder has it.
import { put } from "./requests.js";

// Places are written with two decimals.
const SAME_PLACE_PX = 0.02;

const storageKey = (key) => `edgecount-draft-${key}`;
const isSame = (a, b) => a.name === b.name && Math.hypot(a.x - b.x, a.y - b.y) < SAME_PLACE_PX;
const areSame = (marks, others) => marks.length === others.length && marks.every((mark, index) => isSame(mark, others[index]));

export const waitsInBrowser = (key) => localStorage.getItem(storageKey(key)) !== null;

function waiting(key, labels) {
  const stored = JSON.parse(localStorage.getItem(storageKey(key)));
  // Version 0.3.0 stored the numbers of a point's shapes.
  const withShapes = (mark) => ({ ...mark, shapes: labels.marks.find((other) => isSame(mark, other))?.shapes });
  return stored && { ...stored, marks: stored.marks.map((mark) => (Number.isInteger(mark.shapes?.[0]) ? withShapes(mark) : mark)) };
}

export class Sheet {
  #earlier = [];
  #undone = [];
  #original;
  #saved;
  #contents;
  #version;
  #requests = Promise.resolve();

  // `labels` is the server's answer, and `displaced` this tab's points that a change elsewhere has overtaken.
  constructor(key, labels, displaced) {
    this.key = key;
    this.state = labels.state;
    this.origin = labels.origin;
    this.size = labels.size;
    this.#contents = labels.contents;
    this.#version = labels.version;
    this.#original = labels.marks;
    this.#saved = labels.draft ?? labels.marks;
    this.marks = this.#saved;
    const stored = waiting(key, labels);
    const isCurrent = stored?.basis === this.#basis;
    if (isCurrent) this.marks = stored.marks;
    else if (stored && areSame(stored.marks, this.marks)) localStorage.removeItem(storageKey(key));
    // What was saved since then comes first, and Redo brings the other points back.
    const overtaken = [labels.outdated, displaced ?? (isCurrent ? null : stored?.marks)];
    this.#undone = overtaken.filter((marks) => marks && !areSame(marks, this.marks));
    this.isOvertaken = this.canRedo;
  }

  get isUnsaved() {
    return this.marks !== this.#saved;
  }

  get canUndo() {
    return this.#earlier.length > 0;
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  get canRevert() {
    return !areSame(this.marks, this.#original);
  }

  // Whether the folder still has what this sheet last saw there.
  continues(labels) {
    return labels.contents === this.#contents && labels.version === this.#version;
  }

  change(marks) {
    if (areSame(marks, this.marks)) return;
    this.#earlier.push(this.marks);
    this.#undone = [];
    this.#set(marks);
  }

  revert() {
    this.change(this.#original);
  }

  undo() {
    if (!this.canUndo) return;
    this.#undone.push(this.marks);
    this.#set(this.#earlier.pop());
  }

  redo() {
    if (!this.canRedo) return;
    this.#earlier.push(this.marks);
    this.#set(this.#undone.pop());
  }

  // One request at a time, since each needs the version that the last one gave.
  save(action) {
    const request = this.#requests.then(() => this.#send(action));
    this.#requests = request.catch(() => {});
    return request;
  }

  settled() {
    return this.#requests;
  }

  get #basis() {
    return `${this.#contents} ${this.#version}`;
  }

  async #send(action) {
    if (action === "draft" && !this.isUnsaved) return;
    const marks = this.marks;
    const answer = await put(`labels/${this.key}`, { marks, version: this.#version, action });
    this.state = answer.state;
    this.isOvertaken = false;
    this.#version = answer.version;
    this.#saved = marks;
    if (action === "accept") this.#original = marks;
    this.#set(this.marks);
  }

  #set(marks) {
    this.marks = marks;
    if (this.isUnsaved) localStorage.setItem(storageKey(this.key), JSON.stringify({ basis: this.#basis, marks }));
    else localStorage.removeItem(storageKey(this.key));
  }
}
