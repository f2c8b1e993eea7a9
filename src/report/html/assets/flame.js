// The flame graph of growth. Its frames are buttons, so the keyboard and screen readers reach them.
"use strict";

const ROW_HEIGHT = 24;
/** Narrower frames appear on zooming in. */
const LEAST_SHARE = 0.003;

class Flame {
  constructor() {
    byId("flame").addEventListener("keydown", (event) => this.onKey(event));
  }

  /** `weigh` gives a site's bytes. Sites with one stack are summed before those that did not grow are dropped. */
  show(sites, weigh, fold) {
    const stacks = new Map();
    for (const site of sites) {
      const size = weigh(site);
      if (size === 0) continue;
      const path = Flame.path(site, fold);
      const key = path.map((step) => step.key).join("\n");
      stacks.set(key, { path, size: size + (stacks.get(key)?.size ?? 0) });
    }
    this.root = { label: "all", detail: "all", size: 0, children: new Map() };
    for (const { path, size } of stacks.values()) {
      if (size <= 0) continue;
      let node = this.root;
      node.size += size;
      for (const step of path) {
        if (!node.children.has(step.key))
          node.children.set(step.key, { ...step, size: 0, parent: node, children: new Map() });
        node = node.children.get(step.key);
        node.size += size;
      }
    }
    this.zoom(this.root);
  }

  /** Folded, each run of library frames is known by its first: the function that the user's code called. */
  static path({ stack, line }, fold) {
    const indexes = stack.length ? stack : [line];
    const shown = fold
      ? indexes.filter((index, i) => i === 0 || frames[index].user || frames[indexes[i - 1]].user)
      : indexes;
    return shown.map((index) => {
      const { name, place, user, source } = frames[index];
      const detail = [name, place, source].filter(Boolean).join("   ");
      return { key: `${name} ${place}`, user, label: user ? detail : `${name}${fold ? " …" : ""}   ${place}`, detail };
    });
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
    if (target.size > 0) this.makeCurrent(target);
    else byId("flame-detail").textContent = "Nothing to show.";
  }

  place(node, depth, left, width) {
    const button = element("button", {
      className: node.user ? "user" : "library",
      tabIndex: -1,
      title: this.describe(node),
    });
    button.append(element("b", {}, bytes(node.size)), ` ${node.label}`);
    Object.assign(button.style, { top: `${depth * ROW_HEIGHT}px`, left: `${left * 100}%`, width: `${width * 100}%` });
    button.onclick = () => this.zoomAndFocus(node);
    button.onfocus = () => this.makeCurrent(node);
    button.onmouseenter = () => (byId("flame-detail").textContent = this.describe(node));
    node.depth = depth;
    (this.rows[depth] ??= []).push(node);
    this.buttons.set(node, button);
  }

  describe(node) {
    return `${bytes(node.size)} (${grouped((100 * node.size) / this.root.size)}%)   ${node.detail}`;
  }

  /** The graph is one stop for the Tab key. */
  makeCurrent(node) {
    this.buttons.get(this.current)?.setAttribute("tabindex", -1);
    this.buttons.get(node).tabIndex = 0;
    this.current = node;
    byId("flame-detail").textContent = this.describe(node);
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
  }
}
