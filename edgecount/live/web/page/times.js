// Times are Unix times in seconds, and are shown in the browser's time zone.
export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const date = (time) => new Date(1000 * time);

function formatter(options) {
  const format = new Intl.DateTimeFormat([], options);
  return (time) => format.format(date(time));
}

export const clock = formatter({ timeStyle: "short" });
export const exactClock = formatter({ timeStyle: "medium" });
export const day = formatter({ weekday: "short", day: "numeric", month: "short" });
export const weekday = formatter({ weekday: "long" });
export const shortWeekday = formatter({ weekday: "short" });
export const iso = (time) => date(time).toISOString();

// As an input of the type datetime-local has it.
export const localIso = (time) => iso(time - 60 * date(time).getTimezoneOffset()).slice(0, 16);

export const minuteOfDay = (time) => 60 * date(time).getHours() + date(time).getMinutes();
export const midnightBefore = (time) => date(time).setHours(0, 0, 0, 0) / 1000;

// The same time of day, although some days have 23 or 25 hours.
export function daysLater(time, days) {
  const moved = date(time);
  return moved.setDate(moved.getDate() + days) / 1000;
}

export function duration(seconds) {
  const whole = Math.max(Math.round(seconds), 0);
  if (whole >= 120 && whole < 600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return whole < 120 ? `${whole} s` : whole < 7200 ? `${Math.round(whole / 60)} min` : `${Math.round(whole / 3600)} h`;
}

// The clock's hour, the day, or the seven days that hold `time`. The latest week ends tonight.
export function periodAround(span, time, now) {
  if (span === "hour") {
    const start = 60 * (Math.floor(time / 60) - (minuteOfDay(time) % 60));
    return { start, end: start + 3600 };
  }
  if (span === "day") return { start: midnightBefore(time), end: daysLater(midnightBefore(time), 1) };
  let end = daysLater(midnightBefore(now), 1);
  while (daysLater(end, -7) > time) end = daysLater(end, -7);
  return { start: daysLater(end, -7), end };
}
