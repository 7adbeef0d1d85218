// Asking for the history, and downloading it.
import { ask, request, say, why } from "./parts.js";
import { ZONE, iso, localIso } from "./times.js";

export const REFRESH_S = 15;

// `subject` is a list of names and values for the query.
export function askHistory(address, subject, { start, end }, step) {
  return ask(`${address}?${new URLSearchParams([...subject, ["from", iso(start)], ["to", iso(end)], ["step", step], ["zone", ZONE]])}`);
}

// As a plot takes them, from the server's lists.
export function stepsOf(edges, rows) {
  return rows.map(([value, peak, coverage, isDoubtful], n) => {
    const from = edges[n];
    const to = edges[n + 1];
    return { from, to, value, peak, seconds: coverage * (to - from), isDoubtful: Boolean(isDoubtful) };
  });
}

export const sum = (steps, of) => steps.reduce((total, step) => total + of(step), 0);

export class Download {
  #form;
  #period;

  // `subject` gives what `askHistory` takes.
  constructor(form, subject) {
    this.#form = form;
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#save(subject());
    };
  }

  offer(period, step) {
    const fields = this.#form.elements;
    this.#period = period;
    fields.from.value = localIso(period.start);
    fields.to.value = localIso(period.end);
    fields.step.value = step;
    say(this.#form.querySelector(".problem"), "");
  }

  async #save(subject) {
    const { from, to, step, save } = this.#form.elements;
    const problem = this.#form.querySelector(".problem");
    // Daylight saving repeats an hour, which the field cannot tell from the first.
    const exact = (field, time) => (field.value === localIso(time) ? iso(time) : field.value);
    const range = [["from", exact(from, this.#period.start)], ["to", exact(to, this.#period.end)], ["step", step.value], ["zone", ZONE]];
    say(problem, "");
    save.disabled = true;
    try {
      const response = await request(`history.csv?${new URLSearchParams([...subject, ...range])}`);
      const link = document.createElement("a");
      link.download = response.headers.get("Content-Disposition").split("filename=")[1];
      link.href = URL.createObjectURL(await response.blob());
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60000);
    } catch (error) {
      say(problem, `No download: ${why(error)}.`);
    }
    save.disabled = false;
  }
}
