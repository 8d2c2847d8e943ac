// Each round makes a function hot, and then breaks the optimiser's assumptions about it.
let sum = 0;
for (let round = 0; round < 12; round++) {
  const f = new Function('o', 'n', `let s = 0; for (let i = 0; i < n; i++) s = (s + o.x * i + ${round}) % 1000003; return s`);
  for (const o of [{ x: 1 }, { y: 0, x: 1.5 }, { z: [], x: '2' }]) {
    for (let i = 0; i < 20; i++) sum += f(o, 3000);
  }
}
require('fs').promises.stat('.').then(() => console.log('laps', process.hrtime.bigint().toString(), sum, Math.random()));
