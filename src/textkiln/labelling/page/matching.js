// Which classes a typed name may mean, and which digit gives which.
const fold = (text) =>
  text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().replace(/[\s_]+/g, " ").trim();

// From this closeness on, Enter takes the class rather than adding the name as it was typed.
export const MEANT = 3, EXACT = 5;

export function closeness(typed, { name, description }) {
  const query = fold(typed), own = fold(name), all = (test) => query.split(" ").every(test);
  if (own === query) return name === typed ? EXACT + 1 : EXACT;
  // "relevant" is the opposite of "irrelevant" and of "not relevant", and no short form of them.
  const negated = own.replace(/(^| )(no|not|non)[ -]/, "$1") === query;
  const words = [...own.split(" "), ...own.split(/[^\p{L}\p{M}\p{N}]+/u)];
  if (!negated && all((word) => words.some((other) => other.startsWith(word)))) return MEANT + 1;
  if (all((word) => own.includes(word))) return MEANT - 1;
  if (isSlip(query, own)) return MEANT;
  if (all((word) => words.some((other) => other.startsWith(word) || isSlip(word, other)))) return MEANT;
  return +all((word) => fold(description).includes(word));
}

function isSlip(typed, name) {
  const digits = (text) => text.replace(/\D/g, ""), allowed = typed.length >= 9 ? 2 : 1;
  if (typed.length < 5 || typed[0] !== name[0] || digits(typed) !== digits(name)) return false;
  return Math.abs(typed.length - name.length) <= allowed && distance(typed, name) <= allowed;
}

// Edits, of which a swap of neighbours is one.
function distance(one, other) {
  const rows = [[...Array(other.length + 1).keys()]];
  for (let i = 1; i <= one.length; i++) {
    const row = (rows[i] = [i]);
    for (let j = 1; j <= other.length; j++) {
      const swapped = i > 1 && j > 1 && one[i - 1] === other[j - 2] && one[i - 2] === other[j - 1];
      row[j] = Math.min(rows[i - 1][j] + 1, row[j - 1] + 1, rows[i - 1][j - 1] + (one[i - 1] !== other[j - 1]),
        swapped ? rows[i - 2][j - 2] + 1 : Infinity);
    }
  }
  return rows.at(-1).at(-1);
}

// A class that begins with a digit has that key, unless another does too: the digit then searches.
// The other digits go to the other choices, in their order.
export function shortcuts(choices, classes) {
  const starting = (digit) => classes.filter((own) => own.name.match(/^[-+]?(\d)/)?.[1] === digit);
  const others = choices.filter((own) => !/^[-+]?\d/.test(own.name)), keys = new Map();
  for (const digit of "1234567890") {
    const [first, second] = starting(digit);
    const choice = first ? !second && choices.find((own) => own.name === first.name) : digit !== "0" && others.shift();
    if (choice) keys.set(digit, choice);
  }
  return keys;
}
