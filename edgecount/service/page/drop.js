// Names reach the page only through textContent, so they stay text.
const [bundle, className, counts, doubts, problem] = ["bundle", "class", "counts", "doubts", "problem"].map((id) => document.getElementById(id));
const image = document.querySelector("img");
// Its file is the one that is counted, so the name that it shows is always the right one.
const chooser = document.querySelector("input");
// The server's own words are for programs.
const REFUSALS = {
  413: "is too large. Save it at a smaller size, and try again.",
  415: "is not a picture that can be read, or it is damaged. Choose a photo, such as a JPEG or a PNG.",
  500: "could not be counted, because of a fault on the server. Its log says more.",
  503: "was not counted, because the server is busy. Try again in a moment.",
};
let turn = 0;

async function ask(address, options, name) {
  const response = await fetch(address, options).catch(() => Promise.reject(new Error("edgecount does not answer. Check that it is running, and try again.")));
  // The server then answers with its form.
  if (response.status === 401) location.reload();
  if (response.ok) return response.json();
  const refusal = REFUSALS[response.status] ?? `could not be counted: ${(await response.json()).error}.`;
  throw new Error(`${name} ${refusal}`);
}

async function counted(file) {
  const name = `“${file.name}”`;
  const start = await file.slice(0, 1).arrayBuffer().catch(() => null);
  if (!start?.byteLength) throw new Error(`${name} is a folder, or an empty or unreadable file. Choose one photo.`);
  const query = new URLSearchParams({ bundle: bundle.value, class: className.value, draw: true });
  return ask(`count?${query}`, { method: "POST", body: file }, name);
}

// What is not given goes, so that the last photo's numbers cannot pass for the next one's.
function show({ status = "", results = [], drawing, error = "" }) {
  const shown = (result) => `${result.class}: ${Math.round(10 * result.count) / 10}${result.may_be_low ? " or more" : ""}`;
  const causes = [...new Set(results.map((result) => result.doubt).filter(Boolean))];
  counts.textContent = status || results.map(shown).join(", ");
  Object.assign(doubts, { textContent: causes.map((cause) => `Doubtful: ${cause}`).join("\n"), hidden: !causes.length });
  Object.assign(problem, { textContent: error, hidden: !error });
  image.hidden = !drawing;
  if (drawing) image.src = drawing;
}

async function count() {
  const own = ++turn;
  const [file] = chooser.files;
  show({ status: file ? "Counting…" : "" });
  if (!file) return;
  const answer = await counted(file).catch((error) => ({ error: error.message }));
  if (own === turn) show(answer);
}

// `transfer` is what was dropped or pasted.
function take(transfer) {
  const isOneFile = transfer.files.length === 1;
  const chosen = new DataTransfer();
  if (isOneFile) chosen.items.add(transfer.files[0]);
  chooser.files = chosen.files;
  count();
  if (!isOneFile) show({ error: transfer.files.length ? "Choose one photo at a time." : "That is a link or a text. Save the photo first, and then choose its file." });
}

chooser.onchange = className.onchange = count;
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  take(event.dataTransfer);
});
addEventListener("paste", (event) => take(event.clipboardData));

try {
  const { bundles } = await ask("bundles", {}, "The photo");
  bundle.append(...bundles.map(({ name }) => new Option(name)));
  bundle.onchange = () => {
    className.replaceChildren(new Option("all classes", ""), ...bundles[bundle.selectedIndex].classes.map((name) => new Option(name)));
    count();
  };
  bundle.onchange();
} catch (error) {
  show({ error: error.message });
}
