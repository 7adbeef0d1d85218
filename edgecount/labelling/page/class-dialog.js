// Asking what is to become of a class.
const part = (id) => document.getElementById(id);

export const classKey = (typed) => typed.normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");

// onChange takes the new name, or null to delete the class.
export function editClass(name, others, onChange) {
  const input = part("class-name");
  const merges = () => others.includes(classKey(input.value));
  part("class-title").textContent = `The class “${name}”`;
  part("other-classes").replaceChildren(...others.map((other) => new Option(other)));
  input.value = name;
  input.oninput = () => (part("rename").textContent = merges() ? "Merge" : "Rename");
  input.oninput();
  part("class-form").onsubmit = (event) => {
    const choice = event.submitter.value;
    const newName = classKey(input.value);
    const isSure = (question) => confirm(`${question} This cannot be undone.`);
    if (choice === "delete" && isSure(`Delete “${name}”, and its points in every picture?`)) onChange(null);
    if (choice !== "rename" || !newName || newName === name) return;
    if (!merges() || isSure(`Merge “${name}” into “${newName}” in every picture?`)) onChange(newName);
  };
  part("class-dialog").showModal();
  input.select();
}
