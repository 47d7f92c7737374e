// Figures in words, as the terminal gives them. An unknown figure is null, and never reads as zero.

export const UNKNOWN = "unknown";

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

export function count(number) {
  return number == null ? UNKNOWN : whole.format(number);
}

export function counted(number, noun, plural = `${noun}s`) {
  return `${count(number)} ${number === 1 ? noun : plural}`;
}

export function tokens(number) {
  if (number == null || number < 100_000) return count(number);
  return number < 999_500 ? `${(number / 1e3).toFixed(0)}k` : `${(number / 1e6).toFixed(2)}M`;
}

export function dollars(amount) {
  if (amount == null) return UNKNOWN;
  if (amount > 0 && amount < 0.00005) return "<$0.0001";
  const digits = amount < 100 ? 4 : 2;
  return `$${amount.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** Marks a sum that leaves out some unknown parts. */
export function atLeast(text, leftOut) {
  return leftOut && text !== UNKNOWN ? `≥\u00a0${text}` : text;
}

export function percent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${(share * 100).toFixed(0)}%`;
}

export function seconds(milliseconds) {
  return milliseconds < 1000
    ? `${count(milliseconds)} ms`
    : `${(milliseconds / 1000).toFixed(1)} s`;
}

/** Returns a function that writes a time in a zone, as 2026-03-31 14:00. */
export function clock(timeZone) {
  const format = new Intl.DateTimeFormat("sv-SE", {
    dateStyle: "short",
    timeStyle: "short",
    timeZone,
  });
  return (time) => (time == null ? UNKNOWN : format.format(new Date(time)));
}

/** Spells out the characters that would hide, or reorder a line. */
export function printable(text) {
  const hidden = /(?![\t\n\r])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;
  return text.replace(hidden, (one) => `\\u${one.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
