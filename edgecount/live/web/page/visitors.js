// Today's entries by the hour, against those of the same day last week.
import { REFRESH_S, askHistory, stepsOf, sum } from "./history.js";
import { Plot } from "./plot.js";
import { daysLater, weekday } from "./times.js";

const WELL_COVERED = 0.95;

const coverageOf = (steps) => sum(steps, (step) => step.seconds) / sum(steps, (step) => step.to - step.from);
const isCounted = (steps) => coverageOf(steps) >= WELL_COVERED;
const entriesIn = (steps) => sum(steps, (step) => step.value ?? 0);

// How many came in these steps, and what is wrong with that number. Null if nothing was counted.
function total(steps) {
  const counted = steps.filter((step) => step.value !== null);
  if (!counted.length) return null;
  const notes = [
    ...(counted.some((step) => step.isDoubtful) ? ["partly doubtful"] : []),
    ...(isCounted(steps) ? [] : [`${Math.round(100 * coverageOf(steps))}% of the time counted`]),
  ];
  return { visitors: entriesIn(steps), notes };
}

// A time in which nobody counted is no time without visitors. So unless both days were counted up to now,
// only the whole `hours` that were on both are compared. Null if there is none.
function compared(today, lastWeekUntilNow, lastWeekByHour, now) {
  const of = (own, others, hours) => ({ today: entriesIn(own), lastWeek: entriesIn(others), hours, isDoubtful: [...own, ...others].some((step) => step.isDoubtful) });
  if (isCounted(today) && isCounted(lastWeekUntilNow)) return of(today, lastWeekUntilNow, null);
  const isShared = (_, n) => today[n]?.to < now && isCounted([today[n]]) && isCounted([lastWeekByHour[n]]);
  const shared = today.filter(isShared);
  return shared.length ? of(shared, lastWeekByHour.filter(isShared), shared.length) : null;
}

export class Visitors {
  // As `total` and `compared` give them.
  today = null;
  comparison = null;
  #plot;
  #onChange;
  #asked = { time: -Infinity, subject: null };

  constructor(container, onChange) {
    this.#plot = new Plot(container, "Visitors by the hour");
    this.#onChange = onChange;
  }

  // `entry` has the `class` and the `doors`, and `period` is today.
  async update(entry, period, now) {
    const names = [["class", entry.class], ...entry.doors.flatMap(([camera, line]) => [["camera", camera], ["line", line]])];
    const subject = JSON.stringify([names, period]);
    if (subject === this.#asked.subject && Math.abs(now - this.#asked.time) < REFRESH_S) return;
    if (subject !== this.#asked.subject) this.today = this.comparison = null;
    const own = { time: now, subject };
    this.#asked = own;
    const read = (range, step) => askHistory("visitors", names, range, step).then(({ edges, steps }) => stepsOf(edges, steps), () => []);
    const before = { start: daysLater(period.start, -7), end: daysLater(period.end, -7) };
    const [today, lastWeek, untilNow] = await Promise.all([read(period, "hour"), read(before, "hour"), read({ ...before, end: daysLater(now, -7) }, "day")]);
    if (own !== this.#asked) return;
    // By the time of day, since one of the two may have an hour more.
    const moved = today.map(({ from, to }) => ({ value: null, ...lastWeek.find((step) => step.from === daysLater(from, -7)), from, to }));
    const soFar = today.filter((step) => step.from < now).map((step) => ({ ...step, to: Math.min(step.to, now) }));
    this.today = total(soFar);
    this.comparison = compared(soFar, untilNow, moved, now);
    const layers = [
      { label: "today", className: "means", isBars: true, steps: today },
      { label: `last ${weekday(period.start)}`, className: "last-week", steps: moved },
    ];
    this.#plot.show({ ...period, now, layers });
    this.#onChange();
  }
}
