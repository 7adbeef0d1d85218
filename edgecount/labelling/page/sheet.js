// One picture's points while they are edited. The browser keeps what is not accepted yet.
const draftKey = (key) => `edgecount-draft-${key}`;

export const hasDraft = (key) => localStorage.getItem(draftKey(key)) !== null;

export class Sheet {
  #undone = [];
  #earlier = [];
  #original;
  #draftKey;
  #basis;

  // `labels` is the server's answer.
  constructor(key, labels) {
    Object.assign(this, { key, origin: labels.origin, version: labels.version, size: labels.size });
    this.marks = this.#original = labels.marks;
    this.#draftKey = draftKey(key);
    this.#basis = `${labels.contents} ${labels.version}`;
    const draft = JSON.parse(localStorage.getItem(this.#draftKey));
    // Labels that were saved since then come first, and Redo brings the draft back.
    if (draft?.basis === this.#basis) [this.#earlier, this.marks] = [[this.marks], draft.marks];
    else if (draft) this.#undone = [draft.marks.map(({ x, y, name }) => ({ x, y, name }))];
  }

  get isChanged() {
    return this.marks !== this.#original;
  }

  get canUndo() {
    return this.#earlier.length > 0;
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  change(marks) {
    if (marks.length === this.marks.length) return;
    this.#earlier.push(this.marks);
    this.#undone = [];
    this.#set(marks);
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

  dropDraft() {
    localStorage.removeItem(this.#draftKey);
  }

  #set(marks) {
    this.marks = marks;
    if (this.isChanged) localStorage.setItem(this.#draftKey, JSON.stringify({ basis: this.#basis, marks }));
    else this.dropDraft();
  }
}
