// One run: its overview, then the rounds of one thread, a page of them at a time.

import { go, here, linkWith, roundLink } from "address";
import { fill, h, slotsFor } from "dom";
import { count, counted } from "format";
import { Round } from "round";
import { evidence, heading, otherRuns, threadTree, tokenCurve } from "run_overview";
import { source } from "source";
import { block } from "text";
import { sliceOf, tiles, total } from "totals";

const PAGE = 50;

export async function runPage(view) {
  const page = new RunPage(view);
  for await (const outline of source.watchOutline(page.key, view.signal))
    await page.update(outline);
}

class RunPage {
  slots = slotsFor("heading totals others evidence threads curve index before rounds after wasted");
  /** The rounds that are drawn, by `seq`. They are kept, so that what was unfolded stays so. */
  rounds = new Map();
  /** By `seq`. Null until the audit is in, which takes longer than the rest. */
  findings = null;

  constructor(view) {
    this.view = view;
    [this.key] = view.route.keys;
    this.wanted = view.route.params.mark;
    view.follow = (route) => this.follow(route);
    view.keys = {
      j: () => this.step(1),
      k: () => this.step(-1),
      n: () => this.jump(1),
      p: () => this.jump(-1),
    };
  }

  async update(outline) {
    const isFirst = !this.outline;
    const isAtTheEnd =
      !isFirst && scrollY > 0 && scrollY + innerHeight >= document.body.scrollHeight - 40;
    // While a run begins, its first thread may prove to be only the making of a title.
    const thread = Number(here().params.thread ?? outline.main_thread ?? 0);
    const isNewThread = thread !== this.thread;
    if (isNewThread || outline.revision !== this.outline.revision) this.rounds.clear();
    this.outline = outline;
    this.thread = thread;
    this.rows = outline.rows.filter((row) => row.thread === thread);
    if (isNewThread) this.choosePage();
    await this.loadRounds();
    if (this.view.signal.aborted) return;
    if (isFirst) this.showSkeleton();
    this.drawRounds();
    this.drawFigures();
    this.view.settle(this.target());
    if (isAtTheEnd) scrollTo(0, document.body.scrollHeight);
    this.audit();
  }

  /** The page is the one with the round in the address. The last one grows with the run. */
  choosePage() {
    const round = Number(here().params.round);
    const usual = this.outline.is_recording ? this.rows.length - 1 : 0;
    const index = round ? this.rows.findLastIndex((row) => row.round <= round) : usual;
    this.start = Math.max(index, 0) - (Math.max(index, 0) % PAGE);
    this.end = this.start + PAGE < this.rows.length ? this.start + PAGE : Infinity;
  }

  get shown() {
    return this.rows.slice(this.start, this.end);
  }

  async loadRounds() {
    const next = this.rows[this.end];
    const missing = [...this.shown, next].filter((row) => row && !this.rounds.has(row.seq));
    const seqs = missing.map((row) => row.seq);
    const loaded = seqs.length ? await source.contents(this.key, seqs) : [];
    for (const contents of loaded) {
      const row = missing.find(({ seq }) => seq === contents.seq);
      if (row === next) {
        // It holds the answer to the last reply on this page.
        const blocks = (contents.request ?? []).map((one) => block(one, this.wanted));
        this.nextRequest = h("div", { class: "round" }, blocks);
      } else {
        this.rounds.set(row.seq, new Round(this.key, row, contents, this.wanted));
      }
    }
  }

  async audit() {
    this.isAuditStale = true;
    if (this.isAuditing) return;
    this.isAuditing = true;
    while (this.isAuditStale && !this.view.signal.aborted) {
      this.isAuditStale = false;
      const findings = await source.findings(this.key).catch(() => null);
      this.findings = findings && new Map(findings.map((finding) => [finding.seq, finding]));
      this.drawFigures();
    }
    this.isAuditing = false;
  }

  showSkeleton() {
    const { slots } = this;
    const onchange = (event) => this.open({ thread: this.thread, round: event.target.value });
    const toolbar = h(
      "div",
      { class: "toolbar" },
      h("h2", {}, "Rounds"),
      h("label", {}, "Go to", h("input", { id: "go-to", type: "number", min: 1, onchange })),
      slots.wasted,
      h("span", { class: "note keys" }, "Keys: j and k for rounds, n and p for wasted ones"),
    );
    const overview = h("div", { class: "halves" }, slots.curve, slots.threads);
    const body = h(
      "div",
      { class: "with-index" },
      h("nav", { "aria-label": "Rounds" }, slots.index),
      h("div", {}, slots.before, slots.rounds, slots.after),
    );
    this.view.show(
      this.key,
      slots.heading,
      slots.others,
      slots.totals,
      overview,
      slots.evidence,
      toolbar,
      body,
    );
    otherRuns(this.key, this.outline.summary.task).then(
      (others) => fill(slots.others, others),
      () => {},
    );
  }

  drawRounds() {
    const { slots, outline } = this;
    const next = this.rows[this.end];
    const elements = this.shown.map((row) => this.rounds.get(row.seq)?.element);
    for (const old of [...slots.rounds.children]) if (!elements.includes(old)) old.remove();
    slots.rounds.append(...elements.filter((element) => element && !element.isConnected));
    const ending = h("p", { class: "empty" }, this.ending());
    fill(
      slots.before,
      this.start > 0 && this.pageLink("Earlier rounds", this.rows[this.start - 1]),
    );
    fill(slots.after, next ? [this.nextRequest, this.pageLink("Later rounds", next)] : ending);
    fill(slots.heading, heading(this.key, outline));
    const state = JSON.stringify([outline.summary.grade, outline.summary.outcome, outline.diff]);
    // Drawing it again would fold what the reader has opened.
    if (state !== this.evidenceState) fill(slots.evidence, evidence(outline));
    this.evidenceState = state;
  }

  ending() {
    if (this.outline.is_recording) return "Waiting for the next call…";
    return this.rows.length ? "The thread ends here." : "No call was recorded.";
  }

  drawFigures() {
    const { slots, outline, findings } = this;
    const kindOf = (row) => findings?.get(row.seq)?.kind;
    const run = { isAudited: Boolean(findings) };
    const slices = outline.rows.map((row) => sliceOf(row, run, kindOf(row)));
    fill(slots.totals, tiles(total(slices)));
    fill(slots.curve, tokenCurve(this.key, this.rows, kindOf));
    fill(slots.threads, threadTree(this.key, outline, slices, this.thread));
    fill(
      slots.index,
      this.shown.map((row) => this.indexEntry(row, kindOf(row))),
    );
    const button = (id, words, direction) =>
      h("button", { id, onclick: () => this.jump(direction) }, words);
    const jumps = findings?.size > 0 && [
      button("wasted-before", "↑ Wasted", -1),
      button("wasted-after", "↓ Wasted", 1),
    ];
    fill(
      slots.wasted,
      jumps,
      findings &&
        h(
          "span",
          { class: "note" },
          findings.size ? counted(findings.size, "round") : "None wasted",
        ),
    );
    for (const [seq, round] of this.rounds) round.judge(findings?.get(seq));
  }

  indexEntry(row, kind) {
    const tone = kind ? "wasted" : row.has_failed && "bad";
    const label = kind ?? (row.has_failed && "failed");
    return h(
      "a",
      { href: this.linkTo(row), class: tone },
      h("b", {}, count(row.round)),
      h("span", {}, label && `${label}: `, row.gist),
    );
  }

  pageLink(words, row) {
    return h("p", { class: "pager" }, h("a", { class: "button", href: this.linkTo(row) }, words));
  }

  linkTo(row) {
    return roundLink(this.key, row.thread, row.round, this.wanted);
  }

  /** Returns what the address points to: a round's card, or the first mark in that round. */
  target() {
    const round = Number(here().params.round);
    const tries = [...this.rounds.values()].filter((one) => one.row.round === round);
    return tries.map((one) => one.element.querySelector("mark")).find(Boolean) ?? tries[0]?.card;
  }

  follow({ params }) {
    const isHere =
      Number(params.thread) === this.thread && params.mark === this.wanted && this.target();
    if (isHere) this.view.reveal(this.target());
    return Boolean(isHere);
  }

  open(row) {
    const address = this.linkTo(row);
    if (address === linkWith({})) this.follow(here());
    else go(address);
  }

  /** Returns the row being read: the one in the address if it is in sight, or else the top one. */
  reading() {
    const inSight = [...this.rounds.values()].filter(({ card }) => {
      const box = card.getBoundingClientRect();
      return box.bottom > 60 && box.top < innerHeight;
    });
    const named = inSight.findLast(({ row }) => row.round === Number(here().params.round));
    const above = [...this.rounds.values()].findLast(
      ({ card }) => card.getBoundingClientRect().top < 80,
    );
    return (named ?? above)?.row;
  }

  step(direction) {
    this.openNext(this.rows, direction);
  }

  /** Goes to the next wasted round, in any thread, and round again after the last. */
  jump(direction) {
    const wasted = this.outline.rows.filter((row) => this.findings?.has(row.seq));
    if (!this.openNext(wasted, direction) && wasted.length)
      this.open(wasted.at(direction > 0 ? 0 : -1));
  }

  openNext(rows, direction) {
    const now = this.reading() ?? { seq: (this.shown[0]?.seq ?? 0) - 0.5 };
    const others = rows.filter((row) => row.round !== now.round || row.thread !== now.thread);
    const next =
      direction > 0
        ? others.find((row) => row.seq > now.seq)
        : others.findLast((row) => row.seq < now.seq);
    if (next) this.open(next);
    return next;
  }
}
