// For models without a drawing: an array with two axes is an image, and any other variables are a strip of columns.

const COLUMNS = 60; // in one row of a strip, unless that would make too many rows

// Cells in pixels, for one of `count` panels.
function tiling(stage, block, count) {
  const room = [stage.clientWidth - rem(), stage.clientHeight / scene.blocks.length];
  if (block.columns) {
    const [columns, rows] = [block.columns, block.count / block.columns];
    const fits = range(count).map((more) => {
      const [across, down] = [more + 1, Math.ceil(count / (more + 1))];
      return Math.min((room[0] / across - 1.2 * rem()) / columns, (room[1] / down - 2 * rem()) / rows);
    });
    const side = Math.max(3, Math.floor(Math.min(Math.max(...fits), 4 * rem())));
    return { columns, rows, width: side, height: side, below: 0 };
  }
  const rows = Math.ceil(block.count / Math.max(COLUMNS, 2 * Math.sqrt(block.count)));
  const columns = Math.ceil(block.count / rows);
  const width = Math.max(3, Math.floor(Math.min(room[0] / columns, 6 * rem())));
  const tall = Math.floor((room[1] / count - 2 * rem()) / rows);
  const below = tall > 3 * rem() ? Math.round(1.3 * rem()) : 0;
  return { columns, rows, width, height: Math.max(6, Math.min(tall, Math.round(11 * rem()))), below };
}

// Doubt pales a cell. With three values or more it shrinks it instead, since one colour paled can pass for another.
function drawCell(pen, shares, colours, x, y, { width, height }) {
  const top = Math.max(...shares);
  const sureness = shares.length > 1 ? Math.max(0, (top * shares.length - 1) / (shares.length - 1)) : 1;
  const [alpha, side] = shares.length > 2 ? [1, Math.sqrt(sureness)] : [sureness, 1];
  pen.globalAlpha = alpha;
  pen.fillStyle = colours[shares.indexOf(top)];
  pen.fillRect(x + ((1 - side) * width) / 2, y + ((1 - side) * height) / 2, side * width, side * height);
  pen.globalAlpha = 1;
}

function drawColumn(pen, shares, colours, x, y, { width, height, below }) {
  const [gap, tall] = [Math.ceil(width / 12), height - (below || 2)];
  let before = 0;
  shares.forEach((share, at) => {
    pen.fillStyle = colours[at];
    pen.fillRect(x + gap / 2, y + before * tall, width - gap, share * tall);
    before += share;
  });
}

function panel(stage, block, layer, tiles, select) {
  const { columns, rows, width, height, below } = tiles;
  const figure = html(stage, "figure", block.columns ? {} : { style: "flex-basis: 100%; display: grid; justify-content: center" });
  html(figure, "figcaption", {}, block.name ? `${block.name}: ${layer.name}` : layer.name);
  const [wide, tall, fine] = [columns * width, rows * height, Math.ceil(devicePixelRatio)];
  const canvas = html(figure, "canvas", { width: fine * wide, height: fine * tall, style: `width: ${wide}px; height: ${tall}px` });
  const pen = canvas.getContext("2d");
  pen.scale(fine, fine);
  Object.assign(pen, { font: `${0.85 * rem()}px system-ui, sans-serif`, textAlign: "center", textBaseline: "middle" });
  const tags = range(below ? block.count : 0).map((at) => {
    const name = scene.names[block.start + at];
    return block.name && name.length > block.name.length ? name.slice(block.name.length + 1, -1) : name;
  });
  const every = Math.ceil((Math.max(0, ...tags.map((tag) => pen.measureText(tag).width)) + rem() / 3) / width);
  canvas.addEventListener("click", (event) => {
    const at = Math.floor(event.offsetY / height) * columns + Math.floor(event.offsetX / width);
    if (at >= 0 && at < block.count) select(block.start + at);
  });
  const corner = (at) => [(at % columns) * width, Math.floor(at / columns) * height];
  const ink = getComputedStyle(figure).color;
  return (frame, selected) => {
    pen.clearRect(0, 0, wide, tall);
    for (let at = 0; at < block.count; at++) {
      const [variable, [x, y]] = [block.start + at, corner(at)];
      (block.columns ? drawCell : drawColumn)(pen, layer.of(frame, variable), domainOf(variable).colours, x, y, tiles);
      const room = 2 * Math.min(x, wide - x - width) + width + 2; // for a tag that the panel's edge does not cut
      if (below && (at % columns) % every === 0 && every <= 3 && pen.measureText(tags[at]).width <= room) {
        pen.fillStyle = ink;
        pen.fillText(tags[at], x + width / 2, y + height - below / 2);
      }
    }
    if (selected >= block.start && selected < block.start + block.count) {
      const [x, y] = corner(selected - block.start);
      for (const style of [{ strokeStyle: "white", lineWidth: 5 }, { strokeStyle: ink, lineWidth: 2.5 }]) {
        Object.assign(pen, style).strokeRect(x + 1, y + 1, width - 2, height - below - 2);
      }
    }
  };
}

function tilesView(stage, select) {
  const shown = layers();
  const panels = scene.blocks.flatMap((block) => {
    const tiles = tiling(stage, block, shown.length);
    return shown.map((layer) => panel(stage, block, layer, tiles, select));
  });
  const images = scene.blocks.filter((block) => block.columns);
  const doubt = new Set(images.map((block) => (sizeOf(block.start) > 2 ? "smaller" : "paler")));
  const key = [
    images.length && `A cell has the colour of its likeliest value, ${[...doubt].join(" or ")} if in doubt.`,
    scene.blocks.some((block) => !block.columns) && "A column is shared among the values of one variable.",
  ];
  return {
    key: key.filter(Boolean).join(" "),
    reveal() {},
    show: (frame, selected) => panels.forEach((draw) => draw(frame, selected)),
  };
}
