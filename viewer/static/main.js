// Draws the page that the address names, and draws it again when the address changes.

import { go, here, link } from "address";
import { diffPage } from "diff_page";
import { fill, h, refocus } from "dom";
import { parserPage, regradePage } from "parser_page";
import { runPage } from "run_page";
import { runsPage } from "runs_page";
import { searchPage } from "search_page";
import { source } from "source";

const PAGES = new Map(
  Object.entries({
    runs: runsPage,
    run: runPage,
    diff: diffPage,
    search: searchPage,
    parser: parserPage,
    regrade: regradePage,
  }),
);

const main = document.querySelector("main");
const searchBox = document.querySelector("#search input");
const scrolls = new Map();
let view = null;

/** What a page is given to draw itself with. It lasts until another page is drawn. */
class View {
  #controller = new AbortController();
  signal = this.#controller.signal;
  route = here();
  /** A page may set this to a function that follows a new address in place, and returns true. */
  follow = () => false;
  /** A page may set the functions that some keys call. */
  keys = {};

  constructor(scroll) {
    this.scroll = scroll;
  }

  /** Puts the page's skeleton on the screen. Call `settle` when it has been filled. */
  show(title, ...children) {
    if (this.signal.aborted) return;
    this.focused = document.activeElement;
    document.title = `${title} · reheard`;
    main.replaceChildren();
    fill(main, children);
  }

  /** Scrolls to where the reader was, or else to `target`, or else to the top. */
  settle(target) {
    if (this.signal.aborted || main.ariaBusy === "false") return;
    main.ariaBusy = "false";
    if (target && this.scroll == null) return reveal(target);
    scrollTo(0, this.scroll ?? 0);
    if (!this.focused.isConnected && !refocus(this.focused)) main.focus({ preventScroll: true });
  }

  reveal = reveal;

  close() {
    this.#controller.abort();
  }
}

function reveal(element) {
  element.scrollIntoView({ block: element.tagName === "MARK" ? "center" : "start" });
  (element.closest("[tabindex]") ?? main).focus({ preventScroll: true });
}

async function draw() {
  const route = here();
  const isSamePage =
    view && link(route.page, route.keys) === link(view.route.page, view.route.keys);
  if (view) scrolls.set(view.step, scrollY);
  // A step that Back or a reload returns to has been numbered before.
  const remembered = scrolls.get(history.state?.step);
  if (!history.state) history.replaceState({ step: Math.random() }, "");
  if (isSamePage && view.follow(route)) {
    view.step = history.state.step;
    return;
  }
  view?.close();
  const own = new View(remembered);
  view = own;
  own.step = history.state.step;
  main.ariaBusy = "true";
  document.getElementById("trouble").textContent = "";
  searchBox.value = route.page === "search" ? (route.params.text ?? "") : "";
  for (const item of document.querySelectorAll(".bar nav a")) {
    item.ariaCurrent = item.id === `nav-${route.page}` ? "page" : null;
  }
  try {
    if (!PAGES.has(route.page)) throw new Error(`There is no page ${route.page}.`);
    await PAGES.get(route.page)(own);
  } catch (error) {
    own.show(
      "Not shown",
      h("h1", {}, "This cannot be shown"),
      h("p", { class: "notice" }, error.message),
    );
    own.settle();
  }
}

function onKey(event) {
  if (
    event.ctrlKey ||
    event.metaKey ||
    event.altKey ||
    event.target.matches("input:not([type=checkbox]), select")
  )
    return;
  const action = event.key === "/" ? () => searchBox.focus() : view.keys[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

history.scrollRestoration = "manual";
addEventListener("hashchange", draw);
addEventListener("keydown", onKey);
document.getElementById("search").addEventListener("submit", (event) => {
  event.preventDefault();
  go(link("search", [], { text: searchBox.value }));
});
draw();
source.parser().then((change) => (document.getElementById("nav-parser").hidden = !change));
