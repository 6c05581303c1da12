// Workers on shared memory, collection, deoptimisation, WebAssembly traps, children and timers.
const { Worker, isMainThread, workerData, parentPort } = require('worker_threads');
const { execFile, spawn } = require('child_process');
const crypto = require('crypto');
const fs = require('fs/promises');
const http = require('http');
const { promisify } = require('util');
const vm = require('vm');
const zlib = require('zlib');

const tree = (depth) => (depth ? { left: tree(depth - 1), right: tree(depth - 1) } : {});
const size = (node) => (node.left ? 1 + size(node.left) + size(node.right) : 1);

function churn() {
  const kept = [];
  let total = 0;
  for (let i = 0; i < 60; i++) total += size((kept[i % 8] = tree(13)));
  return total;
}

function deoptimise() {
  const add = (item) => item.a + item.b;
  const shapes = [(i) => ({ a: i, b: 1 }), (i) => ({ b: 0.5, a: i }), (i) => ({ c: 0, a: `${i}`, b: 'x' })];
  let length = 0;
  for (const shape of shapes) for (let i = 0; i < 200000; i++) length += `${add(shape(i))}`.length;
  return length;
}

function thrownBy(action) {
  try {
    action();
  } catch (error) {
    return error.code ?? error.constructor.name;
  }
}

// One function that loads from its argument. V8 catches a load out of bounds as SIGSEGV.
const LOADER = '0061736d0100000001060160017f017f030201000503010001070501016600000a0901070020002802000b';

async function main() {
  const counters = new Int32Array(new SharedArrayBuffer(8));
  const workers = [0, 1, 2].map(
    () => new Promise((done) => new Worker(__filename, { workerData: counters }).on('message', done)),
  );
  console.log('deoptimised', deoptimise());
  console.log('workers', await Promise.all(workers), counters[0]);
  console.log('~ racy', counters[1], Math.random(), process.hrtime.bigint());

  const recurse = () => recurse() + 1;
  console.log('overflow', thrownBy(recurse));
  const load = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(LOADER, 'hex'))).exports.f;
  console.log('wasm', load(8), thrownBy(() => load(1 << 20)));
  console.log('watchdog', thrownBy(() => vm.runInNewContext('for (;;);', {}, { timeout: 30 })));
  const spinner = new Worker('for (;;);', { eval: true });
  await new Promise((done) => spinner.on('online', done));
  await spinner.terminate();

  const key = await promisify(crypto.pbkdf2)('word', 'salt', 20000, 16, 'sha256');
  await fs.writeFile('packed', await promisify(zlib.gzip)(Buffer.alloc(1 << 22, key)));
  console.log('pool', key.toString('hex'), zlib.gunzipSync(await fs.readFile('packed')).length);

  console.log('child', (await promisify(execFile)(process.execPath, ['-p', '6 * 7'])).stdout.trim());
  const sleeper = spawn('sleep', ['100']);
  setTimeout(() => sleeper.kill(), 20);
  console.log('killed', await new Promise((done) => sleeper.on('exit', (_, signal) => done(signal))));

  const server = http.createServer((request, response) => response.end(request.url));
  await new Promise((done) => server.listen(0, '127.0.0.1', done));
  const get = async (n) => (await fetch(`http://127.0.0.1:${server.address().port}/${n}`)).text();
  console.log('http', (await Promise.all([1, 2, 3, 4].map(get))).join(''));
  server.closeAllConnections();
  server.close();
}

if (isMainThread) {
  main();
} else {
  for (let i = 0; i < 200000; i++) {
    Atomics.add(workerData, 0, 1);
    workerData[1]++;
  }
  parentPort.postMessage(churn());
}
