// The flame graph of growth. Its frames are buttons, so the keyboard and screen readers reach them.
"use strict";

const ROW_HEIGHT = 24;
/** Narrower frames appear on zooming in. */
const LEAST_SHARE = 0.003;
const MOST_UNSEEN = 8;

class Flame {
  constructor() {
    /** The keys of the folded boxes that the reader has opened. */
    this.opened = new Set();
    byId("flame").addEventListener("keydown", (event) => this.onKey(event));
  }

  /** `weigh` gives a site's bytes. Sites with one stack are summed before those that did not grow are dropped. */
  show(sites, weigh, fold) {
    this.redraw = () => this.show(sites, weigh, fold);
    const stacks = new Map();
    for (const site of sites) {
      const size = weigh(site);
      if (size === 0) continue;
      const indexes = site.stack.length ? site.stack : [site.line];
      const key = indexes.join();
      stacks.set(key, { indexes, size: size + (stacks.get(key)?.size ?? 0) });
    }
    this.stacks = [...stacks.values()].filter(({ size }) => size > 0);
    this.root = { label: "all", detail: "all", size: 0, children: new Map(), frames: new Set() };
    for (const { indexes, size } of this.stacks) {
      let node = this.root;
      node.size += size;
      for (const run of this.runs(indexes, fold)) {
        const key = Flame.key(run[0]);
        if (!node.children.has(key)) node.children.set(key, Flame.node(run[0], node));
        node = node.children.get(key);
        node.size += size;
        node.folded = Math.max(node.folded, run.length - 1);
        for (const index of run) node.frames.add(index);
      }
    }
    this.zoom(this.root);
  }

  static key(index) {
    return `${frames[index].name} ${frames[index].place}`;
  }

  static node(index, parent) {
    const { name, place, user, source } = frames[index];
    const detail = [name, place, source].filter(Boolean).join("   ");
    const own = { key: Flame.key(index), user, label: detail, detail };
    return { ...own, size: 0, folded: 0, parent, children: new Map(), frames: new Set() };
  }

  /** Folded, each run of library frames is one box, known by its first: the function that the user's code called. */
  runs(indexes, fold) {
    const runs = [];
    let joins = false;
    for (const [i, index] of indexes.entries()) {
      const begins = i === 0 || frames[index].user || frames[indexes[i - 1]].user;
      if (begins) joins = fold && !this.opened.has(Flame.key(index));
      if (begins || !joins) runs.push([index]);
      else runs.at(-1).push(index);
    }
    return runs;
  }

  /** Marks the boxes that have a frame with this text, folded or not. A stack counts once, however often it matches. */
  search(text = this.text) {
    this.text = text?.trim().toLowerCase();
    const has = ({ source }, index) => `${Flame.key(index)} ${source ?? ""}`.toLowerCase().includes(this.text);
    const found = frames.map((frame, index) => Boolean(this.text) && has(frame, index));
    const matches = (node) => [...node.frames].some((index) => found[index]);
    for (const [node, button] of this.buttons) button.classList.toggle("match", matches(node));
    this.listUnseen(this.text ? matches : () => false);
    const matching = this.text ? this.stacks.filter(({ indexes }) => indexes.some((index) => found[index])) : [];
    const total = matching.reduce((sum, { size }) => sum + size, 0);
    const share = `${bytes(total)}, ${percent(total / this.root.size)} of the graph, passes through a match.`;
    byId("matches").textContent = !this.text ? "" : total ? share : "Nothing in the graph matches.";
  }

  /** Offers the matches that have no box, because they are too narrow or outside the zoom. */
  listUnseen(matches) {
    const unseen = (node) => (matches(node) && !this.buttons.has(node) ? [node] : [...node.children.values()].flatMap(unseen));
    const largest = unseen(this.root).sort((a, b) => b.size - a.size).slice(0, MOST_UNSEEN);
    const button = (node) => element("button", { onclick: () => this.zoomAndFocus(node) }, `${bytes(node.size)} ${node.label}`);
    byId("narrow").replaceChildren(...(largest.length ? ["Not in view:", ...largest.map(button)] : []));
  }

  zoom(target) {
    const container = byId("flame");
    this.rows = [];
    this.buttons = new Map();
    const ancestors = [];
    for (let node = target.parent; node; node = node.parent) ancestors.unshift(node);
    ancestors.forEach((node, depth) => this.place(node, depth, 0, 1));
    const lay = (node, depth, left) => {
      this.place(node, depth, left, node.size / target.size);
      for (const child of [...node.children.values()].sort((a, b) => b.size - a.size)) {
        if (child.size / target.size < LEAST_SHARE) break;
        lay(child, depth + 1, left);
        left += child.size / target.size;
      }
    };
    if (target.size > 0) lay(target, ancestors.length, 0);
    container.style.height = `${this.rows.length * ROW_HEIGHT}px`;
    container.replaceChildren(...this.buttons.values());
    this.search();
    if (target.size > 0) this.makeCurrent(target);
    else byId("flame-detail").textContent = "Nothing to show.";
  }

  place(node, depth, left, width) {
    const button = element("button", {
      className: node.user ? "user" : "library",
      tabIndex: -1,
      title: this.describe(node),
    });
    const more = node.folded ? ` ▸ ${node.folded} more frame${node.folded > 1 ? "s" : ""}:` : "";
    button.append(element("b", {}, bytes(node.size)), `${more} ${node.label}`);
    Object.assign(button.style, { top: `${depth * ROW_HEIGHT}px`, left: `${left * 100}%`, width: `${width * 100}%` });
    button.onclick = () => (node.folded ? this.open(node) : this.zoomAndFocus(node));
    button.onfocus = () => this.makeCurrent(node);
    button.onmouseenter = () => (byId("flame-detail").textContent = this.describe(node));
    node.depth = depth;
    (this.rows[depth] ??= []).push(node);
    this.buttons.set(node, button);
  }

  describe(node) {
    return `${bytes(node.size)} (${percent(node.size / this.root.size)})   ${node.detail}`;
  }

  /** The graph is one stop for the Tab key. */
  makeCurrent(node) {
    this.buttons.get(this.current)?.setAttribute("tabindex", -1);
    this.buttons.get(node).tabIndex = 0;
    this.current = node;
    byId("flame-detail").textContent = this.describe(node);
  }

  open(node) {
    const keys = [];
    for (let above = node; above.parent; above = above.parent) keys.unshift(above.key);
    this.opened.add(node.key);
    this.redraw();
    const again = keys.reduce((parent, key) => parent?.children.get(key), this.root);
    // A box above it that has the same name has opened too.
    if (again && !this.buttons.has(again)) this.zoom(again);
    this.buttons.get(again ?? this.root).focus();
  }

  zoomAndFocus(node) {
    this.zoom(node);
    this.buttons.get(node).focus();
  }

  onKey(event) {
    const node = this.current;
    const row = this.rows[node.depth];
    const moves = {
      ArrowUp: node.parent,
      ArrowDown: this.rows[node.depth + 1]?.find((child) => child.parent === node),
      ArrowLeft: row[row.indexOf(node) - 1],
      ArrowRight: row[row.indexOf(node) + 1],
    };
    if (event.key === "Escape") this.zoomAndFocus(this.root);
    else if (event.key in moves) this.buttons.get(moves[event.key])?.focus();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
}
