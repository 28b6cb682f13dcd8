// One variable in numbers: its distributions, its own factors, and each message that it receives.

const MOST_NUMBERS = 3; // in a row; with more values, only the likeliest is written
const MOST_IN_LEGEND = 12;
const MOST_MESSAGES = 100;

function inNumbers(domain, shares) {
  if (domain.real) return [digits(shares[0] * domain.labels[0] + shares[1] * domain.labels[1], 4)];
  if (shares.length <= MOST_NUMBERS) return shares.map((share) => share.toFixed(shares.length > 2 ? 3 : 4));
  const top = Math.max(...shares);
  return [`${domain.labels[shares.indexOf(top)].slice(0, 12)}: ${top.toFixed(4)}`];
}

function senderOf(edge) {
  const factor = scene.factorOf[edge];
  const others = scene.members.slice(scene.scopeAt[factor], scene.scopeAt[factor + 1]).filter((v) => v !== scene.members[edge]);
  return `from ${others.map((variable) => scene.names[variable]).join(", ")}`;
}

function inspect(parent, frame, variable) {
  const domain = domainOf(variable);
  parent.replaceChildren();
  const legend = html(parent, "div", { class: "legend" });
  html(legend, "h2", {}, scene.names[variable] + (scene.given.includes(variable) ? " (given)" : ""));
  const every = Math.ceil(domain.labels.length / MOST_IN_LEGEND);
  domain.labels.forEach((label, state) => {
    if (state % every) return;
    const entry = html(legend, "span");
    svg(svg(entry, "svg", { class: "swatch" }), "rect", { width: "100%", height: "100%", fill: domain.colours[state] });
    entry.append(label);
  });

  const rows = layers().map((layer) => [layer.name, layer.of(frame, variable)]);
  const edges = frame.messages ? range(scene.members.length).filter((edge) => scene.members[edge] === variable) : [];
  if (frame.messages) rows.push(["its own factors", beliefIn(scene.unary, variable)]);
  rows.push(...edges.slice(0, MOST_MESSAGES).map((edge) => [senderOf(edge), messageIn(frame, edge)]));
  const table = html(parent, "table");
  for (const [name, shares] of rows) {
    const row = html(table, "tr");
    html(row, "th", { scope: "row" }, name);
    const cell = svg(html(row, "td"), "svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none" });
    bar(cell, domain.colours, 0, 0, 100, 1)(shares);
    for (const text of inNumbers(domain, shares)) html(row, "td", { class: "number" }, text);
  }
  if (edges.length > MOST_MESSAGES) html(parent, "p", { class: "note" }, `and ${edges.length - MOST_MESSAGES} more messages`);
}
