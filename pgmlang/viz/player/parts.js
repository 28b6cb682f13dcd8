// The recorded run, and the small pieces that every view draws with. Text only ever enters the page as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("run").textContent);
const scene = run.scene;
const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);
const range = (count) => Array.from({ length: count }, (_, at) => at);

function set(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function add(parent, node, attributes = {}, text = undefined) {
  if (text !== undefined) node.textContent = text;
  return parent.appendChild(set(node, attributes));
}

const html = (parent, tag, ...rest) => add(parent, document.createElement(tag), ...rest);
const svg = (parent, tag, ...rest) => add(parent, document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);

// A number that is not finite arrives as text.
function digits(value, count = 6) {
  if (typeof value === "string") return value;
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(size && size < 1e-3 ? Math.min(count, 3) : count));
  return (size && (size < 1e-3 || size >= 1e9) ? rounded.toExponential() : String(rounded)).replace("-", "−");
}

const domainOf = (variable) => scene.domains[scene.domainOf[variable]];
const sizeOf = (variable) => domainOf(variable).labels.length;
const distribution = (all, first, size) => all.slice(first, first + size).map((quantized) => quantized / scene.certain);
const beliefIn = (all, variable) => distribution(all, scene.stateAt[variable], sizeOf(variable));
const messageIn = (frame, edge) => distribution(frame.messages, scene.messageAt[edge], sizeOf(scene.members[edge]));

// A state as a distribution. That of a real variable is a share of the way from one end to the other.
function certainOf(states, variable) {
  const state = states[variable];
  return domainOf(variable).real ? [1 - state, state] : range(sizeOf(variable)).map((other) => Number(other === state));
}

// The distributions that there are for each variable: each a name, and a function of the frame and the variable.
function layers() {
  const [first] = scene.frames;
  return [
    first.probabilities && { name: scene.belief, of: (frame, v) => beliefIn(frame.probabilities, v) },
    first.states && { name: "assignment", of: (frame, v) => certainOf(frame.states, v) },
    scene.exact && { name: "exact", of: (_, v) => beliefIn(scene.exact, v) },
    scene.best && { name: "an exact best", of: (_, v) => certainOf(scene.best, v) },
  ].filter(Boolean);
}

// `bar` and `pie` draw a distribution with a colour for each value. They return a function that sets it.
function bar(parent, colours, x, y, width, height) {
  const parts = colours.map((fill) => svg(parent, "rect", { y, height, fill }));
  return (shares) => {
    let before = 0;
    shares.forEach((share, at) => {
      set(parts[at], { x: x + before * width, width: share * width });
      before += share;
    });
  };
}

function pie(parent, colours, cx, cy, radius) {
  const parts = colours.map((fill) => svg(parent, "path", { fill }));
  svg(parent, "circle", { cx, cy, r: radius, class: "rim" });
  const rim = (turn) => `${cx + radius * Math.sin(2 * Math.PI * turn)},${cy - radius * Math.cos(2 * Math.PI * turn)}`;
  const arcTo = (turn) => `A${radius},${radius} 0 0 1 ${rim(turn)}`;
  return (shares) => {
    let before = 0;
    shares.forEach((share, at) => {
      // Two arcs, since one cannot make a whole circle.
      set(parts[at], { d: `M${cx},${cy}L${rim(before)}${arcTo(before + share / 2)}${arcTo(before + share)}Z` });
      before += share;
    });
  };
}
