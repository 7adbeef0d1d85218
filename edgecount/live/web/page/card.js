// What an operator wants first: who is inside a space, and today's visitors against last week's.
import { Chart } from "./chart.js";
import { element, fromTemplate, onOrOff, say, send, shown, why } from "./parts.js";
import { clock, periodAround, weekday } from "./times.js";
import { Visitors } from "./visitors.js";

const signed = (number) => (number > 0 ? `+${number}` : number < 0 ? `−${-number}` : "0");

export class Card {
  element = fromTemplate("card");
  #visitors = new Visitors(this.#part(".visitors-chart .plot"), () => this.#showNumbers());
  #chart = new Chart();
  #entry;
  #state;

  constructor() {
    const form = this.#part(".correction");
    this.#part(".inside-chart").append(this.#chart.element);
    this.#part(".correct").onclick = () => {
      form.hidden = false;
      form.elements.inside.value = this.#reading?.inside ?? "";
      form.elements.inside.select();
      say(this.#part(".correction .problem"), "");
    };
    this.#part(".cancel").onclick = () => (form.hidden = true);
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#correct(form);
    };
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  // The names of the alerts that are on.
  get alerts() {
    return this.#entry.alerts.filter((name) => this.#reading?.alerts[name] === true);
  }

  // While edgecount does not answer, the last numbers must not stay on show.
  get #reading() {
    return this.#state.isLive ? this.#entry.reading : null;
  }

  get #today() {
    const { day } = this.#entry;
    return day ? { start: day[0], end: day[1] } : periodAround("day", this.#state.now);
  }

  // `entry` is a space of the server's state, or with `isLine` a line that has no space.
  update(entry, state) {
    this.#entry = entry;
    this.#state = state;
    const hasHistory = state.has_history && !entry.is_recording;
    say(this.#part("h2"), entry.name);
    this.#part(".inside-now").hidden = this.#part(".balance").hidden = Boolean(entry.isLine);
    this.#part(".correct").hidden = entry.is_recording || !state.isLive;
    this.#part(".charts").hidden = this.#part(".against").hidden = !hasHistory;
    this.#part(".no-history").hidden = hasHistory || entry.is_recording;
    this.#part(".inside-chart").hidden = Boolean(entry.isLine);
    if (hasHistory && state.isLive) this.#visitors.update(entry, this.#today, state.now);
    if (hasHistory && !entry.isLine) this.#chart.update({ camera: "", class: entry.class, series: [{ kind: "space", name: entry.name }] }, state);
    this.#showNumbers();
  }

  #showNumbers() {
    const entry = this.#entry;
    const reading = this.#reading;
    const { today, comparison } = this.#state.isLive ? this.#visitors : {};
    // The history lags a little, but it also has those who came before the space was set up.
    const visitors = entry.isLine ? today?.visitors : reading && Math.max(reading.today.in, today?.visitors ?? 0);
    const change = comparison?.lastWeek ? `${signed(Math.round(100 * (comparison.today / comparison.lastWeek - 1)))}%` : "–";
    const since = entry.is_recording ? "in the recording" : `since ${clock(this.#today.start)}`;
    const missed = "Crossings may have been missed since the last reset or correction. Check how many are inside.";
    const texts = {
      ".inside": shown(reading?.inside),
      ".visitors": shown(visitors),
      ".since": [since, ...(today?.notes ?? [])].join(", "),
      ".change": change,
      ".before": this.#state.isLive && this.#against(comparison),
      ".doubt": reading?.doubt ? `Doubtful: ${reading.doubt}` : reading?.may_have_missed && missed,
      ".figures-today": reading ? this.#balance(reading) : "",
    };
    for (const [selector, text] of Object.entries(texts)) say(this.#part(selector), text);
    this.element.classList.toggle("doubtful", Boolean(reading?.doubt));
    this.element.classList.toggle("alerting", this.alerts.length > 0);
    this.#part(".details").replaceChildren(...entry.alerts.map((name) => element("li", `${name}: ${onOrOff(reading?.alerts[name])}`, this.alerts.includes(name) ? "on" : "")));
  }

  #against(comparison) {
    const day = `last ${weekday(this.#today.start)}`;
    if (!comparison) return `no hour was counted both today and ${day}`;
    const { today, lastWeek, hours, isDoubtful } = comparison;
    const words = hours ? `${today} against ${lastWeek} ${day}, in the ${hours} h counted on both days` : `${lastWeek} ${day} by this time`;
    return words + (isDoubtful ? ", partly doubtful" : "");
  }

  #balance({ today, last_day: lastDay }) {
    const words = (figures) => `${figures.in} in, ${figures.out} out, imbalance ${signed(figures.imbalance)}`;
    return `Today: ${words(today)}.${lastDay ? ` Last day: ${words(lastDay)}.` : ""}`;
  }

  async #correct(form) {
    form.elements.set.disabled = true;
    try {
      this.#entry = await send("occupancy", { space: this.#entry.name, inside: form.elements.inside.valueAsNumber });
      form.hidden = true;
      this.#showNumbers();
    } catch (error) {
      say(this.#part(".correction .problem"), why(error));
    }
    form.elements.set.disabled = false;
  }
}
