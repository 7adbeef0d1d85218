// Names reach the page only through textContent, so they stay text.
import { classKey, editClass } from "./class-dialog.js";
import { ask, get, put } from "./requests.js";
import { Sheet, waitsInBrowser } from "./sheet.js";
import { Viewer } from "./viewer.js";

// Longer than any double click, whose second half would decide on the next picture unseen.
const LOOK_MS = 1000;
const RETRY_MS = 2000;
const STATES = {
  suggested: "suggested",
  imported: "from other labels",
  draft: "draft, not accepted",
  corrected: "change not accepted",
  accepted: "accepted",
  "left out": "left out",
  missing: "deleted",
  unsaved: "not saved yet",
};
const SIGNS = { open: "○", draft: "✎", corrected: "✎", unsaved: "✎", accepted: "✓", "left out": "✗", missing: "✗" };
const OVERTAKEN = "was changed elsewhere, and is shown as it is now. Redo brings your points back.";

const part = (id) => document.getElementById(id);
const canvas = document.querySelector("canvas");
const viewer = new Viewer(canvas, { onClick: click, onBox: changeInBox, pointAt: movablePoint, onMove: move });
// By the pictures' keys. They stay, so that Undo goes on step by step on coming back.
const sheets = new Map();
let folder = { pictures: [], classes: [], colours: [] };
let number = 0;
// Null while a picture is loaded or decided on, so that nothing can be changed or accepted unseen.
let sheet = null;
let isDrawn = false;
let isSeen = false;
let className = null;
let isHidden = false;
let isRelabelling = false;
let turn = 0;
let complaintAbout = null;

const colourOf = (name) => folder.colours[folder.classes.indexOf(name) % folder.colours.length];
const pictureOf = (key) => folder.pictures.find((picture) => picture.key === key);
const stateOf = ({ key, state }) => (state !== "missing" && (sheets.get(key)?.isUnsaved || waitsInBrowser(key)) ? "unsaved" : state);
const needsWork = (picture) => !["accepted", "left out", "missing"].includes(stateOf(picture));
const canEdit = () => sheet !== null && isDrawn && !isHidden && sheet.state !== "left out";
const unsavedSheets = () => [...sheets.values()].filter((own) => own.isUnsaved && pictureOf(own.key)?.state !== "missing");

// A complaint that is about a sheet goes when that is saved.
function complain(message, about = null) {
  complaintAbout = about;
  part("problem").textContent = message ?? "";
  part("problem").hidden = !message;
}

function showProgress() {
  const states = folder.pictures.map(stateOf);
  const count = (wanted) => states.filter((state) => state === wanted).length;
  const total = states.length - count("left out") - count("missing");
  const leftOut = count("left out") ? `, ${count("left out")} left out` : "";
  const done = count("accepted") === total ? ": all done" : "";
  part("progress").textContent = `${count("accepted")} of ${total} accepted${leftOut}${done}`;
  document.querySelector("progress").value = count("accepted") / (total || 1);
  part("pictures").length = states.length;
  folder.pictures.forEach((picture, index) => {
    part("pictures").options[index].textContent = `${SIGNS[states[index]]} ${picture.name}`;
  });
  part("pictures").selectedIndex = number;
  const state = states[number] === "open" ? sheet?.origin : states[number];
  part("state").textContent = sheet || state === "missing" ? (STATES[state] ?? "unreadable") : "…";
  part("state").dataset.state = state;
}

// The buttons stay, since one that is replaced while it is pressed gets no click.
function showClasses() {
  const names = [...folder.classes, ...(sheet?.marks ?? []).map((mark) => mark.name), className];
  folder.classes = [...new Set(names)].filter(Boolean);
  className ??= folder.classes[0];
  const buttons = part("classes").children;
  while (buttons.length > folder.classes.length) part("classes").lastChild.remove();
  while (buttons.length < folder.classes.length) {
    part("classes").appendChild(document.createElement("button")).append(document.createElement("i"), "");
  }
  folder.classes.forEach((name, index) => {
    const button = buttons[index];
    button.firstChild.style.background = colourOf(name);
    button.lastChild.data = `${name}: ${sheet?.marks.filter((mark) => mark.name === name).length ?? "–"}`;
    button.ariaPressed = name === className;
    button.onclick = () => choose(name);
  });
}

function show() {
  showProgress();
  showClasses();
  const enabled = {
    accept: canEdit() && isSeen,
    "leave-out": sheet && isSeen && sheet.state !== "left out",
    "take-back": ["accepted", "corrected", "left out"].includes(sheet?.state),
    "edit-class": sheet && className,
    clear: canEdit(),
    revert: canEdit() && sheet.canRevert,
    undo: canEdit() && sheet.canUndo,
    redo: canEdit() && sheet.canRedo,
    previous: number > 0,
    next: number < folder.pictures.length - 1,
  };
  for (const [id, isEnabled] of Object.entries(enabled)) part(id).disabled = !isEnabled;
  part("hide").ariaPressed = isHidden;
  part("relabel").ariaPressed = isRelabelling;
  part("relabel-help").hidden = !isRelabelling;
  canvas.classList.toggle("left-out", sheet?.state === "left out");
  if (sheet) viewer.showPoints(isHidden ? [] : sheet.marks, (mark) => colourOf(mark.name));
}

// Another tab or another `label` may work on the folder too.
async function refresh() {
  const key = folder.pictures[number]?.key;
  folder = await get("folder");
  number = Math.max(folder.pictures.indexOf(pictureOf(key)), 0);
  show();
}

function sheetFor(key, labels) {
  const earlier = sheets.get(key);
  const hasWork = earlier && (earlier.isUnsaved || earlier.canUndo || earlier.canRedo);
  if (!(hasWork && earlier.continues(labels))) {
    const displaced = earlier?.isUnsaved || earlier?.canUndo ? earlier.marks : undefined;
    sheets.set(key, new Sheet(key, labels, displaced));
  }
  pictureOf(key).state = labels.state;
  return sheets.get(key);
}

async function open(index) {
  const { key, name } = folder.pictures[index];
  const own = ++turn;
  number = index;
  sheet = null;
  isDrawn = isSeen = isHidden = false;
  history.replaceState(null, "", `#${key}`);
  viewer.showPicture(null);
  complain(null);
  show();
  try {
    await sheets.get(key)?.settled();
    const decoded = async () => createImageBitmap(await (await ask(`pictures/${key}.jpg`)).blob());
    const [labels, image] = await Promise.all([get(`labels/${key}`), decoded().catch((error) => error)]);
    if (own !== turn) return;
    sheet = sheetFor(key, labels);
    const problem = labels.problem ?? image.message;
    isDrawn = !problem;
    if (problem) complain(problem);
    else viewer.showPicture(image, labels.size);
    if (isDrawn && sheet.isOvertaken) complain(`${name} ${OVERTAKEN}`, sheet);
    setTimeout(() => {
      isSeen ||= own === turn;
      show();
    }, LOOK_MS);
    show();
    // The server then has its suggestions ready.
    if (folder.pictures[index + 1]) ask(`labels/${folder.pictures[index + 1].key}`).catch(() => {});
  } catch (error) {
    if (own === turn) complain(error.message);
    refresh().catch(() => {});
  }
}

// Says whether it worked, and complains if not.
async function save(saving, action = "draft") {
  const { key } = saving;
  const name = pictureOf(key)?.name;
  try {
    await saving.save(action);
    pictureOf(key).state = saving.state;
    if (complaintAbout === saving && !saving.isOvertaken) complain(null);
    return true;
  } catch (error) {
    if (error.status !== 409) complain(`${name} is not saved: ${error.message}`, saving);
    else if (sheets.get(key) === saving) await showOvertaken(saving, name);
    return false;
  } finally {
    show();
  }
}

async function showOvertaken(saving, name) {
  const labels = await get(`labels/${saving.key}`).catch(() => null);
  if (!labels || sheets.get(saving.key) !== saving) return;
  const fresh = new Sheet(saving.key, labels, saving.marks);
  sheets.set(saving.key, fresh);
  pictureOf(saving.key).state = labels.state;
  if (sheet === saving) sheet = fresh;
  complain(`${name} ${fresh.isOvertaken ? OVERTAKEN : "was saved elsewhere, with the same points."}`, fresh);
}

async function decide(action) {
  const deciding = sheet;
  const own = turn;
  sheet = null;
  show();
  const isSaved = await save(deciding, action);
  if (isSaved) await refresh().catch((error) => complain(error.message));
  if (own !== turn) return;
  const order = folder.pictures.map((_, step) => (number + 1 + step) % folder.pictures.length);
  const next = order.find((index) => needsWork(folder.pictures[index])) ?? number + 1;
  if (isSaved && action === "take back") return open(number);
  if (isSaved && folder.pictures[next]) return open(next);
  sheet = sheets.get(deciding.key);
  show();
}

function edit(change) {
  if (!canEdit()) return;
  isSeen = true;
  try {
    change();
  } catch (error) {
    // The sheet has the change, and only the browser's copy of it is lacking.
    if (error.name !== "QuotaExceededError") throw error;
  }
  save(sheet);
  show();
}

function choose(name) {
  className = name ?? className;
  show();
}

async function addTypedClass() {
  const typed = classKey(part("new-name").value);
  part("new-name").value = "";
  if (!typed) return;
  choose(typed);
  try {
    // It may be another word for a class that is there.
    const { name } = await put("classes", { new: typed });
    if (name === typed) return;
    if (className === typed) className = name;
    edit(() => sheet.change(sheet.marks.map((mark) => (mark.name === typed ? { ...mark, name } : mark))));
    await refresh();
  } catch (error) {
    complain(error.message);
  }
}

async function changeClass(newName) {
  const old = className;
  const saved = await Promise.all(unsavedSheets().map((own) => save(own)));
  if (saved.includes(false)) return;
  sheet = null;
  show();
  let problem = null;
  try {
    className = (await put("classes", { old, new: newName })).name;
    sheets.clear();
    await refresh();
  } catch (error) {
    problem = `“${old}” may not be changed in every picture: ${error.message}`;
  }
  await open(number);
  if (problem) complain(problem);
}

// Relabelling is for the points of other classes, and all else for the chosen one's.
const isTarget = (mark) => (mark.name === className) !== isRelabelling;

function nearest([x, y], reach) {
  const distance = (mark) => Math.hypot(mark.x - x, mark.y - y);
  return sheet.marks.filter((mark) => isTarget(mark) && distance(mark) <= reach).sort((a, b) => distance(a) - distance(b))[0];
}

function removeOrRelabel(isMeant) {
  if (isRelabelling) sheet.change(sheet.marks.map((mark) => (isMeant(mark) ? { ...mark, name: className } : mark)));
  else sheet.change(sheet.marks.filter((mark) => !isMeant(mark)));
}

function click([x, y], reach, alwaysAdds) {
  if (!className) return complain("Name a class first.", sheet);
  edit(() => {
    const hit = nearest([x, y], reach);
    const isInside = x >= 0 && y >= 0 && x <= sheet.size[0] && y <= sheet.size[1];
    if (isRelabelling || (hit && !alwaysAdds)) removeOrRelabel((mark) => mark === hit);
    else if (isInside) sheet.change([...sheet.marks, { x, y, name: className }]);
  });
}

function changeInBox([x0, y0], [x1, y1]) {
  const isInBox = ({ x, y }) => (x - x0) * (x - x1) <= 0 && (y - y0) * (y - y1) <= 0;
  edit(() => removeOrRelabel((mark) => isTarget(mark) && isInBox(mark)));
}

function movablePoint(place, reach) {
  return canEdit() && !isRelabelling ? nearest(place, reach) : undefined;
}

function move(moved, [x, y]) {
  edit(() => sheet.change(sheet.marks.map((mark) => (mark === moved ? { ...mark, x, y } : mark))));
}

const ACTIONS = {
  accept: () => decide("accept"),
  "take-back": () => decide("take back"),
  "leave-out": () => decide("leave out"),
  "edit-class": () => editClass(className, folder.classes.filter((name) => name !== className), changeClass),
  previous: () => open(number - 1),
  next: () => open(number + 1),
  undo: () => edit(() => sheet.undo()),
  redo: () => edit(() => sheet.redo()),
  revert: () => edit(() => sheet.revert()),
  clear: () => edit(() => sheet.change(sheet.marks.filter((mark) => mark.name !== className))),
  hide: () => {
    isHidden = !isHidden;
    show();
  },
  relabel: () => {
    isRelabelling = !isRelabelling;
    show();
  },
  in: () => viewer.zoomBy(1.5),
  out: () => viewer.zoomBy(1 / 1.5),
  fit: () => viewer.fit(),
};
const KEYS = {
  ...{ enter: "accept", arrowleft: "previous", a: "previous", arrowright: "next", d: "next" },
  ...{ z: "undo", y: "redo", h: "hide", r: "relabel", "+": "in", "=": "in", "-": "out", 0: "fit" },
};

for (const [id, action] of Object.entries(ACTIONS)) part(id).onclick = action;
// Or Enter would press the button that was clicked last.
addEventListener("pointerup", (event) => event.target.closest?.("button, canvas") && document.activeElement.blur());
part("pictures").onchange = (event) => {
  open(event.target.selectedIndex);
  event.target.blur();
};
// A typed name counts however the field is left, and before the click that leaves it.
part("new-name").onblur = addTypedClass;
canvas.addEventListener("pointerup", () => part("new-name").blur(), { capture: true });
part("new-class").onsubmit = (event) => {
  event.preventDefault();
  part("new-name").blur();
};
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const hasControl = event.ctrlKey || event.metaKey;
  const isOthers = part("class-dialog").open || event.target.matches(key === "enter" ? "input, select, button" : "input, select");
  if (isOthers || event.altKey || (hasControl && key !== "z" && key !== "y")) return;
  if (/^[1-9]$/.test(key)) return choose(folder.classes[key - 1]);
  // A key that is held down must not accept pictures unseen.
  if (!Object.hasOwn(KEYS, key) || (event.repeat && key === "enter")) return;
  event.preventDefault();
  part(key === "z" && event.shiftKey ? "redo" : KEYS[key]).click();
});
addEventListener("beforeunload", (event) => unsavedSheets().length && event.preventDefault());
addEventListener("focus", () => refresh().catch(() => {}));
setInterval(() => unsavedSheets().forEach((own) => save(own)), RETRY_MS);

try {
  folder = await get("folder");
  for (const picture of folder.pictures.filter((own) => stateOf(own) === "unsaved")) {
    await save(sheetFor(picture.key, await get(`labels/${picture.key}`)));
  }
  const places = [(picture) => `#${picture.key}` === location.hash, needsWork];
  open(places.map((isIt) => folder.pictures.findIndex(isIt)).find((index) => index >= 0) ?? 0);
} catch (error) {
  complain(error.message);
}
