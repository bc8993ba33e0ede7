// Draws the data that page.cpp writes. The map's text must never be parsed as HTML.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const MANY_NODES = 2000, MANY_GROUPS = 48, MOST_LISTED = 300;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

const count = (n, noun) => `${n.toLocaleString("en-US")} ${noun}${n === 1 ? "" : "s"}`;

function fill(id, ...children) {
  byId(id).replaceChildren(...children);
  byId(id).hidden = children.length === 0;
}

function readNode([name, group, ports]) {
  const word = (position) => data.words[position];
  const readPort = ([hca, rate, state, leaf, leafPort, cabledRail, rail, gpus]) =>
    ({hca: word(hca), rate: word(rate), state: word(state), leaf, leafPort, cabledRail, rail,
      gpus: word(gpus)});
  return {name, group: data.groups[group], ports: ports.map(readPort)};
}

const nodes = data.nodes.map(readNode);
const nodeNames = new Set(data.findings.map((finding) => finding.node));
const faultySwitches = new Set(data.findings.filter((f) => !f.node).map((f) => f.switch));
const nodeOfElement = new Map();
for (const group of data.groups) group.nodes = [];
for (const node of nodes) node.group.nodes.push(node);

// Drawing

function mark(className, rail) {
  const element = make("b", className);
  element.style.setProperty("--rail", rail);
  return element;
}

function drawLeaf([leaf, rail]) {
  const name = data.switches[leaf];
  const state = leaf === null ? "no-leaf" : faultySwitches.has(name) ? "leaf-fault" : "leaf";
  const element = mark(state, rail);
  element.title = `${data.rails[rail]}: ${name ?? "no leaf"}`;
  return element;
}

function drawNode(node) {
  node.element = make("div", "node");
  node.element.title = node.name;
  node.ports.forEach((port) => {
    if (port.state !== "ok") node.element.append(mark(port.state, port.rail));
  });
  nodeOfElement.set(node.element, node);
  return node.element;
}

function flagGroup(group, className) {
  group.element.classList.add(className);
  group.tile.classList.add(className);
}

function drawGroup(group) {
  const columns = make("div", "nodes");
  for (const node of group.nodes) columns.append(drawNode(node));
  const leaves = make("div", "leaves", ...group.leaves.map(drawLeaf));
  const title = make("h3", "", group.name, make("small", "", count(group.nodes.length, "node")));
  group.element = make("div", "group", title, make("div", "body", leaves, columns));
  group.tile = make("b", "");
  group.tile.title = group.name;
  group.tile.onclick = () => searchFor(group.name);
  const marked = group.element.querySelector("b:not(.leaf)");
  if (marked || group.nodes.some((node) => nodeNames.has(node.name))) flagGroup(group, "faulty");
  return group.element;
}

function drawPods() {
  const pods = new Map();
  for (const group of data.groups) {
    if (!pods.has(group.pod)) pods.set(group.pod, []);
    pods.get(group.pod).push(group);
  }
  const hasIslands = data.groups.some((group) => group.island > 0);
  for (const [pod, groups] of pods) {
    const cards = make("div", "groups"), tiles = make("span", "");
    for (const group of groups) {
      cards.append(drawGroup(group));
      tiles.append(group.tile);
    }
    const size = groups.reduce((sum, group) => sum + group.nodes.length, 0);
    const about = `${count(groups.length, "group")}, ${count(size, "node")}`;
    const title = hasIslands ? `Island ${groups[0].island}, pod ${pod}` : `Pod ${pod}`;
    byId("pods").append(make("section", "", make("h2", "", title, make("small", "", about)), cards));
    byId("overview").append(tiles);
  }
  byId("all-groups").hidden = data.groups.length <= MANY_GROUPS;
}

function clearClass(className) {
  for (const element of document.querySelectorAll(`.${className}`)) {
    element.classList.remove(className);
  }
}

function drawJob(job) {
  clearClass("in-job");
  for (const element of document.querySelectorAll(".node .job")) element.remove();
  if (!job) return fill("drawn");
  fill("drawn", make("h2", "", job.title), make("p", "", job.summary));
  job.nodes.forEach((position, i) => {
    const node = nodes[position];
    // The job's marks go first, so that a fault still shows on top of them.
    node.ports.forEach((port) => {
      if ((job.rails[i] >>> port.cabledRail) & 1) node.element.prepend(mark("job", port.rail));
    });
    flagGroup(node.group, "in-job");
  });
  nodes[job.nodes[0]]?.element.scrollIntoView({block: "nearest"});
}

// The side panel

function showNode(node) {
  clearClass("chosen");
  if (!node) return fill("detail");
  node.element.classList.add("chosen");
  const row = (tag, className, cells) => make("tr", className, ...cells.map((c) => make(tag, "", c)));
  const rows = node.ports.map((port) => {
    const leaf = port.leaf === null ? "" : `${data.switches[port.leaf]} port ${port.leafPort}`;
    const sound = port.state === "ok";
    const link = sound ? port.rate : `${port.rate} ${port.state}`;
    return row("td", sound ? "" : "unsound", [data.rails[port.rail], port.hca, port.gpus, link, leaf]);
  });
  const place = make("small", "", `${node.group.name}, pod ${node.group.pod}`);
  const headings = row("th", "", ["Rail", "HCA", "GPU", "Link", "Leaf"]);
  fill("detail", make("h2", "", node.name, place), make("table", "", headings, ...rows));
}

const subjectOf = (f) => f.node || f.switch || (data.groups[f.group]?.name ?? "");

function listFindings(findings) {
  const entries = findings.slice(0, MOST_LISTED).map((finding) => {
    const entry = make("button", "finding", make("strong", "", finding.kind), finding.message);
    entry.onclick = () => searchFor(subjectOf(finding));
    return entry;
  });
  const all = count(data.findings.length, "finding");
  const title = findings.length === data.findings.length ? all : `${findings.length} of ${all}`;
  const more = findings.length - entries.length;
  const rest = more > 0 ? `And ${more} more: search, or see "railyard check".` : "";
  fill("findings", make("h2", "", title), ...entries, make("p", "", rest));
}

// Searching

function inRanges(digits, ranges) {
  return ranges.split(",").some((range) => {
    const [low, high = low] = range.split("-").map((bound) => bound.trim());
    const padded = String(Number(digits)).padStart(low.length, "0");
    return digits === padded && Number(digits) >= Number(low) && Number(digits) <= Number(high);
  });
}

// Names are tested against a host list's pattern, so that no list is ever expanded.
function nameTest(pattern) {
  const parts = pattern.split(/\[([^\]]*)\]/);
  if (parts.length === 1) return (name) => name === pattern;
  const escape = (text) => text.replace(/[^a-z0-9]/g, "\\$&");
  const shape = new RegExp(`^${parts.map((p, i) => (i % 2 ? "(\\d+)" : escape(p))).join("")}$`);
  return (name) => shape.exec(name)?.slice(1).every((d, i) => inRanges(d, parts[2 * i + 1]));
}

// Whole names of nodes, groups and leaves come first; failing those, any part of a name.
function findNodes(query) {
  const matching = (test) => {
    const named = (name) => test(name.toLowerCase());
    const switches = data.switches.map(named);
    return nodes.filter((node) => named(node.name) || named(node.group.name) ||
                                  node.ports.some((port) => switches[port.leaf]));
  };
  const tests = (query.match(/(?:\[[^\]]*\]|[^\s,])+/g) ?? []).map(nameTest);
  const whole = matching((name) => name === query || tests.some((test) => test(name)));
  return whole.length > 0 ? whole : matching((name) => name.includes(query));
}

function findingsAbout(found, query) {
  const namesAround = (node) =>
    [node.name, node.group.name, ...node.ports.map((port) => data.switches[port.leaf])];
  const names = new Set(found.flatMap(namesAround));
  return data.findings.filter((finding) => found.length > 0
    ? names.has(subjectOf(finding))
    : `${finding.kind} ${finding.message}`.toLowerCase().includes(query));
}

function search() {
  const query = byId("search").value.trim().toLowerCase();
  const found = query ? findNodes(query) : [];
  const groups = new Set(found.map((node) => node.group));
  clearClass("found");
  for (const group of groups) flagGroup(group, "found");
  for (const node of found) node.element.classList.add("found");
  document.body.classList.toggle("searching", found.length > 0);
  found[0]?.element.scrollIntoView({block: "center"});
  const result = `Found ${count(found.length, "node")} in ${count(groups.size, "group")}`;
  fill("matches", ...(query ? [make("h2", "", found.length > 0 ? result : "No node matches")] : []));
  showNode(found.length === 1 ? found[0] : null);
  listFindings(query ? findingsAbout(found, query) : data.findings);
}

function searchFor(text) {
  byId("search").value = text;
  search();
}

// Starting

function offerJobs() {
  data.jobs.forEach((job, position) => byId("job").append(new Option(job.title, position)));
  byId("job").append(new Option("No job", -1));
  byId("job").hidden = data.jobs.length === 0;
  byId("job").onchange = () => drawJob(data.jobs[byId("job").value]);
  drawJob(data.jobs[0]);
}

const scanned = new Date(data.scannedAt * 1000).toJSON()?.slice(0, 16).replace("T", " ");
byId("summary").textContent = data.summary + (data.scannedAt ? `; as of ${scanned} UTC` : "");
document.body.style.setProperty("--rails", data.rails.length);
document.body.style.setProperty("--stretch", Math.ceil(3 / data.rails.length));
document.body.dataset.size = byId("size").value = nodes.length > MANY_NODES ? "small" : "medium";
byId("size").onchange = () => (document.body.dataset.size = byId("size").value);
byId("search").oninput = search;
byId("pods").onclick = (event) => showNode(nodeOfElement.get(event.target.closest(".node")));
window.onhashchange = () => searchFor(new URLSearchParams(location.hash.slice(1)).get("find") ?? "");
drawPods();
offerJobs();
window.onhashchange();
