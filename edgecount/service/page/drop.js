// Names reach the page only through textContent, so they stay text.
const [bundle, className, counts, problem] = ["bundle", "class", "counts", "problem"].map((id) => document.getElementById(id));
const image = document.querySelector("img");
let [photo, turn] = [null, 0];

async function ask(address, options) {
  const response = await fetch(address, options).catch(() => Promise.reject(new Error("edgecount does not answer")));
  // The server then answers with its form.
  if (response.status === 401) location.reload();
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Without a file, the last one again.
async function count(file = photo) {
  if (!(photo = file)) return;
  const own = ++turn;
  // The last photo's numbers must not pass for this one's.
  [counts.textContent, image.hidden, problem.hidden] = ["Counting…", true, true];
  const query = new URLSearchParams({ bundle: bundle.value, class: className.value, draw: true });
  const answer = await ask(`count?${query}`, { method: "POST", body: file }).catch((error) => ({ error }));
  if (own !== turn) return;
  const shown = (result) => `${result.class}: ${Math.round(10 * result.count) / 10}${result.may_be_low ? " or more" : ""}`;
  counts.textContent = answer.results?.map(shown).join(", ") ?? "";
  Object.assign(problem, { textContent: answer.error?.message ?? "", hidden: !answer.error });
  if (answer.drawing) Object.assign(image, { src: answer.drawing, hidden: false });
}

document.querySelector("input").onchange = (event) => count(event.target.files[0]);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  count(event.dataTransfer.files[0]);
});
addEventListener("paste", (event) => count(event.clipboardData.files[0]));
className.onchange = () => count();

const { bundles } = await ask("bundles");
bundle.append(...bundles.map(({ name }) => new Option(name)));
bundle.onchange = () => {
  className.replaceChildren(new Option("all classes", ""), ...bundles[bundle.selectedIndex].classes.map((name) => new Option(name)));
  count();
};
bundle.onchange();
