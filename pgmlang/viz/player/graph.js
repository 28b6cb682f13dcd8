// The factor graph: a box for each variable, with a bar for each of its distributions, and a pie for each message.

// Between variables, in rem. If the least does not fit, the stage scrolls.
const PITCH = { least: [5.2, 3.6], layered: [6, 5], most: [15, 11] };

function graphView(stage, select) {
  const { points, factors, shape } = scene.drawing;
  const layered = shape === "layers";
  const share = layered ? [0.43, 0.2] : [0.27, 0.25]; // of the pitch, for half a box; in layers, no edge runs sideways
  const everything = [...points, ...factors.map((factor) => factor.at)];
  const [[left, width, across], [top, height, down]] = [stage.clientWidth, stage.clientHeight].map((room, axis) => {
    const ends = [...points.flatMap((at) => [at[axis] - share[axis], at[axis] + share[axis]]), ...everything.map((at) => at[axis])];
    const [low, span] = [Math.min(...ends), Math.max(...ends) - Math.min(...ends)];
    const fitted = (room - 2.5 * rem()) / span;
    const pitch = Math.max((layered ? PITCH.layered : PITCH.least)[axis] * rem(), Math.min(PITCH.most[axis] * rem(), fitted));
    return [low * pitch - rem(), span * pitch + 2 * rem(), pitch]; // the margin holds half an energy
  });
  const place = ([x, y]) => [x * across - left, y * down - top];
  const half = [Math.min(share[0] * across, 4 * rem()), Math.min(share[1] * down, 1.8 * rem())];
  const unit = Math.min(0.045 * across, 0.05 * down, 0.45 * rem()); // half the side of a factor
  const page = svg(stage, "svg", { width, height });
  const [edges, above] = [svg(page, "g"), svg(page, "g")];
  const [updates, pies] = [[], []];
  const isFree = (spot) =>
    pies.every((pie) => Math.hypot(pie[0] - spot[0], pie[1] - spot[1]) >= 3.6 * unit) &&
    points.map(place).every((node) => node.some((middle, axis) => Math.abs(middle - spot[axis]) >= half[axis] + 1.5 * unit));

  function drawEdge(factor, variable, edge, bends) {
    const path = [factor.at, ...bends, points[variable]].map(place);
    const side = shape === "rows" ? Math.sign(factor.at[1] - points[variable][1]) : 0; // an arc ends on top of its box
    path.at(-1)[1] += side * half[1];
    svg(edges, "polyline", { points: path.join(" "), class: "edge" });
    if (edge === null || !scene.frames[0].messages) return;
    const [[fromX, fromY], [x, y]] = path.slice(-2);
    const [dx, dy, length] = [fromX - x, fromY - y, Math.hypot(fromX - x, fromY - y) || 1];
    const border = side ? 0 : Math.min(half[0] / Math.abs(dx), half[1] / Math.abs(dy), 1); // as a share of the last stretch
    const near = border + Math.min((1 - border - unit / length) / 2, (6 * unit) / length);
    const at = (along) => [x + along * dx, y + along * dy];
    const further = range(20).map((tries) => near + (tries * 2 * unit) / length);
    const spot = at(further.find((along) => along < 0.8 && isFree(at(along))) ?? near);
    pies.push(spot);
    const glyph = svg(above, "g", { class: "message" });
    const fill = pie(glyph, domainOf(variable).colours, ...spot, 1.8 * unit);
    svg(glyph, "title", {}, `from ${factor.name} to ${scene.names[variable]}`);
    updates.push((frame) => fill(messageIn(frame, edge)));
  }

  for (const factor of factors) {
    const [x, y] = place(factor.at);
    const size = factor.energy ? 1.8 * unit : unit;
    factor.members.forEach((variable, at) => {
      drawEdge(factor, variable, factor.edge === null ? null : factor.edge + at, factor.bends[at]);
    });
    const square = { x: x - size, y: y - size, width: 2 * size, height: 2 * size };
    svg(svg(above, "rect", { ...square, class: factor.energy ? "energy" : "factor" }), "title", {}, factor.name);
  }

  const shown = layers();
  const longest = Math.min(Math.max(...scene.names.map((name) => name.length)), 12);
  const type = Math.max(Math.min(0.8 * half[1], (3.5 * half[0]) / longest, 1.25 * rem()), 0.7 * rem());
  const boxes = points.map((point, variable) => {
    const [x, y] = place(point);
    const node = svg(above, "g", { class: scene.given.includes(variable) ? "variable given" : "variable" });
    svg(node, "rect", { x: x - half[0], y: y - half[1], width: 2 * half[0], height: 2 * half[1], rx: 4, class: "box" });
    const name = [...scene.names[variable]];
    const label = svg(node, "text", { x, y: y - 0.5 * half[1], "font-size": type }, name.slice(0, 40).join(""));
    for (let kept = Math.min(name.length, 40) - 1; kept && label.getComputedTextLength() > 1.9 * half[0]; kept--) {
      label.textContent = `${name.slice(0, kept).join("")}…`;
    }
    svg(node, "title", {}, scene.names[variable]);
    const pitch = (0.88 * half[1]) / shown.length;
    shown.forEach((layer, at) => {
      const fill = bar(node, domainOf(variable).colours, x - 0.86 * half[0], y + at * pitch, 1.72 * half[0], 0.82 * pitch);
      updates.push((frame) => fill(layer.of(frame, variable)));
    });
    node.addEventListener("click", () => select(variable));
    return node;
  });

  const key = [`Bars, from the top: ${shown.map((layer) => layer.name).join(", ")}.`];
  if (scene.frames[0].messages) key.push("Pies: messages from factors (■) to variables.");
  if (scene.given.length) key.push("Grey boxes are given.");
  return {
    key: key.join(" "),
    reveal: (variable) => boxes[variable].scrollIntoView({ block: "nearest", inline: "nearest" }),
    show(frame, selected) {
      for (const update of updates) update(frame);
      boxes.forEach((box, variable) => box.classList.toggle("selected", variable === selected));
    },
  };
}
