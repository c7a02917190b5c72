// Usage: node check_web.mjs SITE [SCREENSHOT.png]
// Serves the built page on a loopback port, and uses it in headless Chromium, through the DevTools
// protocol on a pair of pipes.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';

const [site, screenshot] = process.argv.slice(2);

// ---- The server and the browser ----

const server = createServer((request, response) => {
  const name = request.url.slice(1);
  if (!readdirSync(site).includes(name)) return response.writeHead(404).end();
  response.setHeader('Content-Type', name.endsWith('.js') ? 'text/javascript' : 'text/html');
  response.end(readFileSync(join(site, name)));
});
await once(server.listen(0, '127.0.0.1'), 'listening');
const origin = `http://127.0.0.1:${server.address().port}`;

const profile = mkdtempSync(join(tmpdir(), 'weft-web-'));
const browser = spawn('chromium', [
  '--headless', '--remote-debugging-pipe', `--user-data-dir=${profile}`, '--disable-gpu',
  // The browser's own services must reach nothing either.
  '--disable-background-networking', '--disable-component-update', '--no-proxy-server',
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  ...(process.getuid() === 0 ? ['--no-sandbox'] : []), // Chromium has no sandbox for root
  'about:blank',
], { stdio: ['ignore', 'ignore', 'ignore', 'pipe', 'pipe'] });
const closed = once(browser, 'close');

const waiting = new Map(), events = [];
let unread = '', sessionId, lastId = 0;
browser.stdio[4].setEncoding('utf8').on('data', (text) => {
  const messages = (unread + text).split('\0');
  unread = messages.pop();
  for (const message of messages.map((each) => JSON.parse(each))) {
    if (message.id) waiting.get(message.id)(message);
    else events.push(message);
  }
});

async function send(method, params = {}) {
  browser.stdio[3].write(`${JSON.stringify({ id: ++lastId, sessionId, method, params })}\0`);
  const reply = await Promise.race([
    new Promise((resolve) => waiting.set(lastId, resolve)),
    closed.then(() => ({ error: 'Chromium has ended' })),
  ]);
  assert.equal(reply.error, undefined);
  return reply.result;
}

// ---- Using the page ----

// Calls the function in the page.
async function inPage(action, ...values) {
  const expression = `(${action})(...${JSON.stringify(values)})`;
  const reply = await send('Runtime.evaluate', { expression, returnByValue: true, awaitPromise: true });
  assert.equal(reply.exceptionDetails, undefined);
  return reply.result.value;
}

const shown = async (id) =>
  parseFloat(await inPage((id) => document.getElementById(id)?.value, id));

const afterDrawing = () =>
  inPage(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));

async function untilSteps(count) {
  for (const end = Date.now() + 300_000; !(await shown('steps') >= count); await sleep(50))
    assert.ok(Date.now() < end, `the page did not reach ${count} steps`);
}

// `across` is the fraction of the element's width.
async function click(id, across = 0.5) {
  const box = await inPage((id) => document.getElementById(id).getBoundingClientRect().toJSON(), id);
  const at = { x: box.left + across * box.width, y: box.top + box.height / 2 };
  for (const type of ['mousePressed', 'mouseReleased'])
    await send('Input.dispatchMouseEvent', { type, ...at, button: 'left', clickCount: 1 });
  await afterDrawing();
}

async function choose(id, value) {
  await inPage((id, value) => {
    const control = document.getElementById(id);
    control.value = value;
    for (const type of ['input', 'change']) control.dispatchEvent(new Event(type));
  }, id, value);
  await afterDrawing();
}

// The fractions of a canvas's pixels that are clearly blue and orange, between those widths.
const colours = (id, from = 0, to = 1) => inPage((id, from, to) => {
  const canvas = document.getElementById(id), { width, height } = canvas;
  const { data } = canvas.getContext('2d').getImageData(from * width, 0, (to - from) * width, height);
  const found = { blue: 0, orange: 0 };
  for (let i = 0; i < data.length; i += 4)
    if (data[i + 3] > 60 && Math.abs(data[i] - data[i + 2]) > 100)
      found[data[i] > data[i + 2] ? 'orange' : 'blue'] += 4 / data.length;
  return found;
}, id, from, to);

// ---- The checks. Each starts and ends with the page paused. ----

async function trainUntil(steps) {
  await click('pause');
  await untilSteps(steps);
  await click('pause');
}

async function checkLearning(data, steps) {
  await choose('data', data);
  assert.equal(await shown('steps'), 0);
  assert.equal((await colours('chart')).blue, 0);
  assert.ok((await colours('map')).blue < 0.1, 'an untrained network is unsure');
  await trainUntil(steps);
  const loss = await shown('loss'), map = await colours('map');
  console.log(`${data}: a loss of ${loss} after ${await shown('steps')} steps`);
  assert.ok(loss < 0.1, 'the loss falls from that of a guess, 0.69');
  assert.ok(map.blue > 0.1 && map.orange > 0.1, 'the map has both regions');
  assert.ok((await colours('chart')).blue > 0.002, 'the chart has a line');
}

async function checkPauseRateAndReset() {
  const steps = await shown('steps');
  await afterDrawing();
  assert.equal(await shown('steps'), steps);
  await click('reset');
  assert.equal(await shown('steps'), 0);
  await choose('rate', -4);
  assert.equal(await shown('rate-text'), 1e-4);
  await trainUntil(100);
  assert.ok(await shown('loss') > 0.5, 'a reset forgets, and a low rate learns little');
  await choose('rate', -2);
}

async function checkOwnPoints() {
  await choose('data', 'none');
  await click('map', 0.25);
  await click('orange');
  await click('map', 0.75);
  assert.equal(await shown('points'), 2);
  await trainUntil(100);
  assert.ok((await colours('map', 0.1, 0.3)).blue > 0.7, 'the left is blue');
  assert.ok((await colours('map', 0.7, 0.9)).orange > 0.7, 'the right is orange');
}

function checkRequestsAndErrors() {
  const named = (method) => events.filter((event) => event.method === method);
  const urls = named('Network.requestWillBeSent').map((event) => event.params.request.url);
  assert.deepEqual(urls.filter((url) => !url.startsWith('data:')).sort(),
    ['index.html', 'module.js', 'page.js'].map((name) => `${origin}/${name}`));
  assert.deepEqual(named('Runtime.exceptionThrown'), []);
}

try {
  const { targetId } = await send('Target.createTarget', { url: 'about:blank' });
  ({ sessionId } = await send('Target.attachToTarget', { targetId, flatten: true }));
  await send('Runtime.enable');
  await send('Network.enable');
  await send('Emulation.setDeviceMetricsOverride',
    { width: 880, height: 640, deviceScaleFactor: 1, mobile: false });
  // The points and the batches come from a seeded generator.
  await send('Page.enable');
  await send('Page.addScriptToEvaluateOnNewDocument', {
    source: '{ let seed = 1; Math.random = () => (seed = seed * 48271 % 2147483647) / 2147483647; }',
  });
  await send('Page.navigate', { url: `${origin}/index.html` });
  await untilSteps(1);
  await click('pause');

  for (const data of ['moons', 'rings']) await checkLearning(data, 400);
  await checkLearning('checks', 800);
  await checkLearning('spirals', 1200);
  if (screenshot) writeFileSync(screenshot, (await send('Page.captureScreenshot')).data, 'base64');
  await checkPauseRateAndReset();
  await checkOwnPoints();
  checkRequestsAndErrors();

  // The page also works with no server.
  await send('Page.navigate', { url: pathToFileURL(join(site, 'index.html')).href });
  assert.equal(await inPage(() => location.protocol), 'file:');
  await untilSteps(1);
  console.log('The page works.');
} finally {
  browser.kill();
  await closed;
  server.close();
  rmSync(profile, { recursive: true, force: true, maxRetries: 5 });
}
