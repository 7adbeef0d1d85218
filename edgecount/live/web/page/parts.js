// Names reach the page only through textContent, so they stay text.
const PATIENCE_MS = 4000;

export class RefusedError extends Error {}

export async function ask(address, options) {
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  if (response.status === 401) throw new RefusedError("the token is refused");
  const answer = await response.json();
  if (!response.ok) throw new RangeError(answer.error);
  return answer;
}

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export const shown = (count) => (count == null ? "–" : String(Math.round(count * 10) / 10));

export function ago(seconds) {
  const whole = Math.max(Math.round(seconds), 0);
  return whole < 120 ? `${whole} s` : whole < 7200 ? `${Math.round(whole / 60)} min` : `${Math.round(whole / 3600)} h`;
}

// One of a group of buttons is pressed.
export function press(group, value) {
  for (const button of group.children) button.ariaPressed = button.value === value;
}
