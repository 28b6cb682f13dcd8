// Which frame and variable are shown, and the buttons and keys that change them.

const SLOWEST = 400; // milliseconds for a frame
const PLAYING_TIME = 20000; // a long run plays faster, to end within this

function start() {
  const final = run.steps.length - 1;
  let [current, selected, timer, view] = [0, scene?.first, null, null];

  function show() {
    byId("slider").value = current;
    byId("caption").textContent = run.captions[current];
    if (scene) {
      view.show(scene.frames[current], selected);
      inspect(byId("inspector"), scene.frames[current], selected);
    }
    for (const chart of charts) chart(run.steps[current]);
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    byId("play").textContent = "Play";
  }

  function go(frame) {
    pause();
    current = Math.max(0, Math.min(final, frame));
    show();
  }

  function play() {
    if (timer) return pause();
    go(current === final ? 0 : current);
    byId("play").textContent = "Pause";
    const advance = () => (++current >= final ? go(final) : show());
    timer = setInterval(advance, Math.min(SLOWEST, PLAYING_TIME / run.steps.length));
  }

  function select(variable) {
    selected = (variable + scene.names.length) % scene.names.length;
    view.reveal(selected);
    show();
  }

  function layOut() {
    const build = () => {
      byId("stage").replaceChildren();
      view = (scene.drawing ? graphView : tilesView)(byId("stage"), select);
      byId("key").textContent = `${view.key} Click a variable, or press\u00a0↑\u00a0↓, for its numbers.`;
    };
    if (scene && !view) build(); // the key takes its room from the stage, so it must be there first
    if (scene) build();
    show();
  }

  const seek = (step) => go(run.steps.findLastIndex((later, at) => !at || (later + run.steps[at - 1]) / 2 <= step));
  const charts = run.charts.map((chart) => chartView(byId("charts"), chart, seek));
  const actions = {
    first: () => go(0),
    back: () => go(current - 1),
    next: () => go(current + 1),
    last: () => go(final),
    play,
  };
  const keys = {
    Home: actions.first,
    ArrowLeft: actions.back,
    PageUp: actions.back, // what a presenter's remote control sends
    ArrowRight: actions.next,
    PageDown: actions.next,
    End: actions.last,
    " ": play,
    ArrowUp: scene && (() => select(selected - 1)),
    ArrowDown: scene && (() => select(selected + 1)),
  };
  for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  set(byId("slider"), { max: final }).addEventListener("input", (event) => go(Number(event.target.value)));
  document.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  window.addEventListener("resize", layOut);
  byId("outcome").textContent = run.outcome;
  byId("about").textContent = run.about;
  document.querySelector("main").classList.toggle("curves", !scene);
  layOut();
}

start();
