// Sorts, joins and counts random words, for the given number of rounds.
let longest = 0;
for (let round = Number(process.argv[2]); round > 0; round--) {
  const words = Array.from({ length: 20000 }, () => Math.random().toString(36).slice(2, 6));
  const counts = new Map();
  for (const word of JSON.parse(JSON.stringify(words.sort()))) counts.set(word, (counts.get(word) ?? 0) + 1);
  longest += counts.size;
}
console.log(longest);
