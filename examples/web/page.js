// The data, the controls and the drawing. All of the learning is in module.c.
'use strict';

const STEPS_PER_FRAME = 4, POINTS = 300, MOST_LOSSES = 2000;
const COLOURS = [[37, 104, 196], [224, 115, 29]]; // of the labels 0 and 1
const element = (id) => document.getElementById(id);

let network; // the module's exports
let points = []; // each is {x, y, label}, with x and y in [-1, 1]
let losses = [], steps = 0, isPaused = false, needsDrawing = true;

// ---- Data ----

const within = (limit) => limit * (2 * Math.random() - 1);
const polar = (radius, angle) => [radius * Math.cos(angle), radius * Math.sin(angle)];

// Each places a point of that label, for a t between 0 and 1.
const SHAPES = {
  spirals: (label, t) => polar(0.1 + 0.8 * t, Math.PI * (3.2 * t + label)),
  rings: (label, t) => polar((label ? 0.7 : 0.3) + within(0.1), 2 * Math.PI * t),
  moons(label, t) {
    const [x, y] = polar(0.55 + within(0.07), Math.PI * t);
    return label ? [x + 0.28, y - 0.14] : [-x - 0.28, 0.14 - y];
  },
  checks(label, t) {
    const cell = 2 * Math.floor(t * (5 - label)) + label; // of three rows of three
    return [cell % 3, Math.floor(cell / 3)].map((place) => 0.62 * (place - 1) + within(0.25));
  },
};

function makePoints(shape) {
  return Array.from({ length: shape ? POINTS : 0 }, (_, i) => {
    const label = i % 2, [x, y] = shape(label, i / POINTS);
    return { x: x + within(0.03), y: y + within(0.03), label };
  });
}

// ---- Learning ----

const learningRate = () => 10 ** element('rate').valueAsNumber;

function reset() {
  network.reset();
  losses = [];
  steps = 0;
  needsDrawing = true;
}

function learn() {
  let total = 0;
  for (let step = 0; step < STEPS_PER_FRAME; step++) {
    for (let i = 0; i < network.batch_size(); i++) {
      const { x, y, label } = points[Math.floor(Math.random() * points.length)];
      network.set_point(i, x, y, label);
    }
    total += network.train(learningRate());
  }
  steps += STEPS_PER_FRAME;
  losses.push(total / STEPS_PER_FRAME);
  if (losses.length > MOST_LOSSES) losses.shift();
  needsDrawing = true;
}

// ---- Drawing ----

// Clears the canvas, and gives it the screen's resolution. It is then drawn on in CSS pixels.
function startDrawing(canvas) {
  const { width, height } = canvas.getBoundingClientRect(), pen = canvas.getContext('2d');
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  pen.scale(devicePixelRatio, devicePixelRatio);
  return { pen, width, height };
}

// Each cell has the colour of its likelier label, which fades to white at the boundary.
function shade(map, size) {
  const image = new ImageData(size, size), canvas = new OffscreenCanvas(size, size);
  map.forEach((probability, cell) => {
    image.data.set(COLOURS[probability > 0.5 ? 1 : 0], 4 * cell);
    image.data[4 * cell + 3] = 170 * Math.abs(probability - 0.5);
  });
  canvas.getContext('2d').putImageData(image, 0, 0);
  return canvas;
}

// Marching squares: joins the places on each square's sides where the probability is a half.
function traceBoundary(pen, map, size, cellWidth) {
  const corners = [[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]];
  for (let row = 0; row + 1 < size; row++) {
    for (let column = 0; column + 1 < size; column++) {
      let crossings = 0;
      for (let side = 0; side < 4; side++) {
        const [x0, y0] = corners[side], [x1, y1] = corners[side + 1];
        const from = map[(row + y0) * size + column + x0], to = map[(row + y1) * size + column + x1];
        if (from > 0.5 === to > 0.5) continue;
        const part = (0.5 - from) / (to - from);
        const x = cellWidth * (column + 0.5 + x0 + part * (x1 - x0));
        const y = cellWidth * (row + 0.5 + y0 + part * (y1 - y0));
        if (crossings++ % 2) pen.lineTo(x, y);
        else pen.moveTo(x, y);
      }
    }
  }
}

function drawMap() {
  const { pen, width } = startDrawing(element('map')), size = network.grid_size();
  const map = new Float32Array(network.memory.buffer, network.compute_map(), size * size);
  pen.drawImage(shade(map, size), 0, 0, width, width);
  traceBoundary(pen, map, size, width / size);
  pen.lineWidth = 1.5;
  pen.strokeStyle = '#1c2330';
  pen.stroke();
  pen.lineWidth = 1;
  pen.strokeStyle = 'white';
  for (const { x, y, label } of points) {
    pen.beginPath();
    pen.arc(width * (x + 1) / 2, width * (y + 1) / 2, 4, 0, 2 * Math.PI);
    pen.fillStyle = `rgb(${COLOURS[label]})`;
    pen.fill();
    pen.stroke();
  }
}

function drawChart() {
  const { pen, width, height } = startDrawing(element('chart')), left = 48, margin = 12;
  const heightOf = (loss) =>
    margin + (height - 2 * margin) * Math.min(Math.max(-Math.log10(loss) / 4, 0), 1);
  pen.font = '11px system-ui, sans-serif';
  pen.textAlign = 'right';
  for (const loss of [1, 0.1, 0.01, 0.001, 0.0001]) {
    pen.fillStyle = '#59616e';
    pen.fillText(loss, left - 5, heightOf(loss) + 4);
    pen.fillStyle = '#e6e9ee';
    pen.fillRect(left, heightOf(loss), width - left - margin, 1);
  }
  const spacing = (width - left - margin) / Math.max(losses.length - 1, 100);
  losses.forEach((loss, i) => pen.lineTo(left + i * spacing, heightOf(loss)));
  pen.lineWidth = 1.5;
  pen.lineJoin = 'round';
  pen.strokeStyle = `rgb(${COLOURS[0]})`;
  pen.stroke();
}

function draw() {
  drawMap();
  drawChart();
  element('loss').value = losses.length ? losses.at(-1).toPrecision(3) : '';
  element('steps').value = steps;
  element('points').value = points.length;
  element('rate-text').value = learningRate().toPrecision(2);
  needsDrawing = false;
}

function frame() {
  if (!isPaused && points.length) learn();
  if (needsDrawing) draw();
  requestAnimationFrame(frame);
}

// ---- Controls ----

function chooseData() {
  points = makePoints(SHAPES[element('data').value]);
  reset();
}

function addPoint(event) {
  const { left, top, width } = element('map').getBoundingClientRect();
  points.push({
    x: 2 * (event.clientX - left) / width - 1,
    y: 2 * (event.clientY - top) / width - 1,
    label: element('orange').checked ? 1 : 0,
  });
  needsDrawing = true;
}

function togglePause() {
  isPaused = !isPaused;
  element('pause').textContent = isPaused ? 'Resume' : 'Pause';
}

async function start() {
  const bytes = Uint8Array.from(atob(moduleInBase64), (letter) => letter.charCodeAt(0));
  network = (await WebAssembly.instantiate(bytes)).instance.exports;
  network._initialize();
  element('data').onchange = chooseData;
  element('map').onclick = addPoint;
  element('pause').onclick = togglePause;
  element('reset').onclick = reset;
  element('rate').oninput = window.onresize = () => { needsDrawing = true; };
  chooseData();
  frame();
}

start().catch((error) => { element('problem').textContent = `The page could not start: ${error}`; });
