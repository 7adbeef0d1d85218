// Names reach the page only through textContent, so they stay text.
const PATIENCE_MS = 4000;

export class RefusedError extends Error {}

// In another site's frame there is no cookie, so the address has the token after its #.
export const isEmbedded = location.pathname.endsWith("/embedded");

function credentials() {
  const token = isEmbedded ? location.hash.slice(1) : "";
  return token ? { Authorization: `Bearer ${decodeURIComponent(token)}` } : {};
}

// Throws a RangeError with the server's words if it refuses.
export async function request(address, options = {}) {
  const response = await fetch(address, { ...options, headers: { ...credentials(), ...options.headers } });
  if (response.status === 401) throw new RefusedError("the token is refused");
  if (!response.ok) throw new RangeError((await response.json()).error);
  return response;
}

export const ask = async (address, options) => (await request(address, { signal: AbortSignal.timeout(PATIENCE_MS), ...options })).json();

export const send = (address, content) => ask(address, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content) });

export const why = (error) => (error instanceof RangeError || error instanceof RefusedError ? error.message : "edgecount does not answer");

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export function svgElement(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

export const fromTemplate = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);

// Without a text, the element is hidden.
export function say(target, text) {
  if (target.textContent !== (text || "")) target.textContent = text || "";
  target.hidden = !text;
}

export const shown = (count) => (count == null ? "–" : String(Math.round(count * 10) / 10));

export const onOrOff = (isOn) => (isOn === true ? "on" : isOn === false ? "off" : "–");

// One of a group of buttons is pressed.
export function press(group, value) {
  for (const button of group.children) button.ariaPressed = button.value === value;
}
