const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (value) => Math.round(value).toLocaleString("en");

export const rate = (value) => compact.format(value);

export const percent = (share) => `${Math.round(share * 100)}%`;

function scaled(value, units) {
  let index = 0;
  for (; value >= 1000 && index < units.length - 1; index++) value /= 1000;
  return `${threeDigits.format(value)} ${units[index]}`;
}

export const bytes = (value) => scaled(value, ["B", "kB", "MB", "GB", "TB"]);

export const microseconds = (value) => scaled(value, ["µs", "ms", "s"]);

export function duration(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [name, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${count(Math.floor(seconds / size))} ${name}`;
}

export const time = (text) => text && new Date(text).toLocaleString();
