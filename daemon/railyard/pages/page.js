// Draws the data that page.cpp writes. What is searched for and chosen lives in the address alone.
"use strict";
const MANY_NODES = 2000, MANY_GROUPS = 48, MANY_SWITCHES = 300;
const MOST_LISTED = 300, MOST_NAMES = 200000, MOST_MISSING = 12;

function readNode([name, group, ports, domain, nvlink]) {
  const word = (position) => data.words[position];
  const readPort = ([hca, rate, state, leaf, leafPort, cabledRail, rail, gpus]) =>
    ({hca: word(hca), rate: word(rate), state: word(state), leaf: switches[leaf], leafPort,
      cabledRail, rail, gpus: word(gpus)});
  return {kind: "node", name, group: data.groups[group], ports: ports.map(readPort),
          domain: domains[domain], nvlink: word(nvlink)};
}

const switches = data.switches.map(([name, tier]) => ({kind: "switch", name, tier, elements: [], nodes: new Set()}));
const domains = data.domains.map((name) => ({kind: "domain", name, nodes: []}));
const nodes = data.nodes.map(readNode);
for (const group of data.groups) Object.assign(group, {kind: "group", nodes: []});
for (const node of nodes) {
  node.group.nodes.push(node);
  node.domain?.nodes.push(node);
  for (const port of node.ports) port.leaf?.nodes.add(node);
}
data.load?.nodes.forEach((rails, position) => (nodes[position].load = rails));
data.load?.switches.forEach((percent, position) => (switches[position].load = percent));
const pressing = data.findings.filter((finding) => !finding.silenced && finding.severity !== "note");
const faultyNodes = new Set(pressing.map((finding) => finding.node));
const faultySwitches = new Set(pressing.flatMap((f) => (f.node ? [] : [f.switch, ...f.causes])));
const nodesReachedBy = (finding) => finding.runs.flatMap(([first, end]) => nodes.slice(first, end));
// A finding may name a node or a switch that has left the map.
const gone = data.findings.flatMap((f) => [["node", f.node], ["switch", f.switch]])
  .filter(([, name]) => name).map(([kind, name]) => ({kind, name, gone: true}));
const places = new Map([...gone, ...switches, ...data.groups, ...domains, ...nodes].map((p) => [p.name.toLowerCase(), p]));
const isSetOfNodes = (place) => place.kind === "group" || place.kind === "domain";
const placeOfElement = new Map();

// Drawing

function mark(className, rail, ...children) {
  const element = make("b", className, ...children);
  element.style.setProperty("--rail", rail);
  return element;
}

function standFor(element, place, title = place.name) {
  element.title = title;
  element.tabIndex = -1;
  element.setAttribute("role", "button");
  element.dataset.key = `place ${placeOfElement.size}`;
  placeOfElement.set(element, place);
  return element;
}

function drawSwitch(element, device, title) {
  element.classList.add("switch", faultySwitches.has(device.name) ? "leaf-fault" : "leaf");
  device.elements.push(element);
  return standFor(element, device, title);
}

function drawLeaf([leaf, rail, plane, planes]) {
  const element = mark(leaf === null ? "no-leaf" : "", rail);
  element.style.setProperty("--plane", plane);
  element.style.setProperty("--planes", planes);
  element.title = `${data.rails[rail]}: ${switches[leaf]?.name ?? "no leaf"}`;
  return leaf === null ? element : drawSwitch(element, switches[leaf], element.title);
}

function drawNode(node) {
  const faults = node.ports.filter((port) => port.state !== "ok");
  node.element = standFor(make("div", "node", ...faults.map((port) => mark(port.state, port.rail))), node);
  if (node.nvlink !== "ok" || (faults.length === 0 && faultyNodes.has(node.name))) node.element.append(make("b", "inside"));
  return node.element;
}

function flagGroup(group, className) {
  group.element.classList.add(className);
  group.tile.classList.add(className);
}

function drawGroup(group) {
  const columns = make("div", "nodes");
  for (const node of group.nodes) columns.append(drawNode(node));
  const label = (rail) => mark("", rail, data.rails[rail].replace(/^rail/, "R"));
  const rails = make("div", "rails", ...[...new Set(group.leaves.map(([, rail]) => rail))].map(label));
  const leaves = make("div", "leaves", ...group.leaves.map(drawLeaf));
  const title = make("h3", "", group.name, make("small", "", count(group.nodes.length, "node")));
  group.element = make("div", "group", title, make("div", "body", rails, leaves, columns));
  group.tile = standFor(make("b", ""), group);
  const marked = group.element.querySelector(".node b, .leaves b:not(.leaf)");
  if (marked) flagGroup(group, "faulty");
  return group.element;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

const section = (title, about, body) => make("section", "", make("h2", "", title, make("small", "", about)), body);

function drawPods() {
  const hasIslands = data.groups.some((group) => group.island > 0);
  for (const [pod, groups] of groupBy(data.groups, (group) => group.pod)) {
    const cards = make("div", "groups"), tiles = make("span", "");
    for (const group of groups) {
      cards.append(drawGroup(group));
      tiles.append(group.tile);
    }
    const size = groups.reduce((sum, group) => sum + group.nodes.length, 0);
    const title = hasIslands ? `Island ${groups[0].island}, pod ${pod}` : `Pod ${pod}`;
    byId("pods").append(section(title, `${count(groups.length, "group")}, ${count(size, "node")}`, cards));
    byId("overview").append(tiles);
  }
  // A missing spine reaches every group, and would hide those that are hit.
  for (const finding of pressing.filter((f) => f.severity === "critical" && f.kind !== "missing_switch")) {
    for (const group of new Set(nodesReachedBy(finding).map((node) => node.group))) {
      flagGroup(group, "faulty");
      flagGroup(group, "critical");
    }
  }
  byId("all-groups").hidden = data.groups.length <= MANY_GROUPS;
}

function drawDomains() {
  if (domains.length === 0) return;
  const chips = make("div", "switches");
  for (const domain of domains) {
    const sick = domain.nodes.filter((node) => node.nvlink !== "ok").length;
    const title = `${domain.name}: ${count(domain.nodes.length, "node")}${sick > 0 ? `, ${sick} not healthy` : ""}`;
    chips.append(standFor(make("b", `switch domain ${sick > 0 ? "leaf-fault" : "leaf"}`, domain.name), domain, title));
  }
  byId("uppers").append(section("NVLink domains", `${count(domains.length, "domain")}; choose one to see its nodes`, chips));
}

function drawUppers() {
  const byName = new Intl.Collator("en", {numeric: true}).compare;
  const undrawn = switches.filter((device) => device.elements.length === 0)
    .sort((a, b) => a.tier - b.tier || byName(a.name, b.name));
  for (const [tier, devices] of groupBy(undrawn, (device) => device.tier)) {
    const many = devices.length > MANY_SWITCHES;
    const chips = make("div", many ? "switches many" : "switches");
    for (const device of devices) chips.append(drawSwitch(make("b", "", device.name), device));
    const title = ["Other switches", "Leaves of no group", "Spines", "Cores"][tier] ?? `Tier ${tier}`;
    byId("uppers").append(section(title, count(devices.length, "switch") + (many ? "; search for a sound one" : ""), chips));
  }
}

function clearClass(className) {
  for (const element of document.querySelectorAll(`.${className}`)) element.classList.remove(className);
}

function drawJob(job) {
  clearClass("in-job");
  for (const element of document.querySelectorAll(".node .job, .badge")) element.remove();
  for (const node of nodes) node.rank = undefined;
  fill("placed", ...(job ? [make("b", "job"), `rails used by ${job.title.slice(0, 60)}`] : []));
  if (!job) return fill("drawn");
  fill("drawn", make("h2", "", `Placement: ${job.title}`), make("p", "", job.summary));
  const members = job.nodes.map((position) => nodes[position]);
  members.forEach((node, rank) => {
    node.rank = rank;
    for (const port of node.ports) {
      if ((job.rails[rank] >>> port.cabledRail) & 1) node.element.prepend(mark("job", port.rail));
    }
  });
  for (const [group, own] of groupBy(members, (node) => node.group)) {
    flagGroup(group, "in-job");
    group.element.firstChild.append(make("span", "badge", `${own.length} placed`));
  }
  members[0]?.element.scrollIntoView({block: "nearest"});
}

// A fault keeps its own color.
function drawLoad(on) {
  document.body.dataset.color = on ? "load" : "health";
  for (const element of document.querySelectorAll(".node .load")) element.remove();
  fill("loaded", ...(on ? [make("b", "scale"), "a port, or a switch's busiest uplink, from idle to full, " +
                                               `as of ${utc(data.load.at)} UTC; striped is unknown`] : []));
  if (!on) return;
  const shade = (element, percent) => {
    element.style.setProperty("--load", `${percent}%`);
    return element;
  };
  for (const node of nodes) {
    node.element.prepend(...node.load.flatMap((percent, rail) => (percent === null ? [] : shade(mark("load", rail), percent))));
  }
  for (const device of switches.filter((each) => each.load !== null)) {
    for (const element of device.elements) shade(element, device.load).classList.add("measured");
  }
}

// The side panel

const loadText = (percent) => (percent == null ? "unknown" : `${percent}%`);

function nodeDetail(node) {
  const rows = node.ports.map((port) => {
    const sound = port.state === "ok";
    const cells = [data.rails[port.rail], port.hca, port.gpus, sound ? port.rate : `${port.rate} ${port.state}`,
                   port.leaf ? `${port.leaf.name} port ${port.leafPort}` : ""];
    if (data.load) cells.splice(-1, 0, loadText(node.load[port.rail]));
    return tableRow("td", sound ? "" : "unsound", cells);
  });
  const rank = node.rank === undefined ? "" : `, rank ${node.rank} of the placement`;
  return [make("h2", "", node.name, make("small", "", `${node.group.name}, pod ${node.group.pod}${rank}`)),
          ...(node.domain ? [make("p", "", `NVLink domain ${node.domain.name}: ${node.nvlink}`)] : []),
          make("table", "", tableRow("th", "", ["Rail", "HCA", "GPU", "Link", ...(data.load ? ["Load"] : []), "Leaf"]), ...rows)];
}

function switchDetail(device) {
  const groups = [...new Set([...device.nodes].map((node) => node.group.name))];
  const role = ["switch", "leaf", "spine", "core"][device.tier] ?? `tier ${device.tier}`;
  const about = groups.length > 0 ? `${role} of ${count(device.nodes.size, "node")} in ${groups.join(", ")}` : role;
  return [make("h2", "", device.name, make("small", "", about)),
          ...(device.load == null ? [] : [make("p", "", `Its busiest uplink is ${loadText(device.load)} full.`)])];
}

const choose = (place) => go(isSetOfNodes(place) ? {find: place.name, open: ""} : {open: place.name});

function nameList(list) {
  const buttons = list.slice(0, MOST_LISTED).map((place) => {
    const unsound = (place.kind === "node" && place.element?.querySelector("b:not(.job, .load)")) ||
                    faultySwitches.has(place.name);
    const button = make("button", unsound ? "unsound" : "", place.name, unsound ? " (fault)" : "");
    button.dataset.key = `name ${place.name}`;
    button.onclick = () => choose(place);
    return button;
  });
  return make("div", "names", ...buttons, list.length > MOST_LISTED ? `and ${list.length - MOST_LISTED} more` : "");
}

function showDetail(place, found) {
  if (!place) return fill("detail", ...(found.length > 0 ? [nameList(found)] : []));
  if (isSetOfNodes(place)) {
    const about = `${place.kind === "domain" ? "NVLink domain" : "group"} of ${count(place.nodes.length, "node")}`;
    return fill("detail", make("h2", "", place.name, make("small", "", about)), nameList(place.nodes));
  }
  if (place.gone) return fill("detail", make("h2", "", place.name, make("small", "", "not on the fabric")));
  fill("detail", ...(place.kind === "node" ? nodeDetail(place) : switchDetail(place)));
}

// Those that name one of the nodes or switches come first, then those that only reach one of the nodes.
function findingsAbout(found) {
  const members = new Set(found.flatMap((place) => (isSetOfNodes(place) ? place.nodes : [place])));
  const namesOf = (kind) => new Set([...members].filter((place) => place.kind === kind).map((place) => place.name));
  const nodeNames = namesOf("node"), switchNames = namesOf("switch");
  const positions = nodes.flatMap((node, position) => (members.has(node) ? [position] : []));
  const isOwn = (f) => nodeNames.has(f.node) || f.switches.some((name) => switchNames.has(name));
  const reaches = (f) => f.runs.some(([first, end]) => positions.some((at) => first <= at && at < end));
  return [...data.findings.filter(isOwn), ...data.findings.filter((f) => !isOwn(f) && reaches(f))];
}

function copyButton(text, position) {
  const button = make("button", "copy", "Copy");
  button.setAttribute("aria-label", "Copy the repair");
  button.dataset.key = `copy ${position}`;
  const copyByEvent = () => {
    document.addEventListener("copy", (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    }, {once: true});
    return document.execCommand("copy");
  };
  button.onclick = async () => {
    // A page that is served without TLS has no navigator.clipboard.
    const copied = await (navigator.clipboard?.writeText(text).then(() => true, copyByEvent) ?? copyByEvent());
    button.textContent = copied ? "Copied" : "Not copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
  return button;
}

function searchButton(className, query, ...children) {
  const button = make("button", className, ...children);
  button.onclick = () => go({find: query, open: ""});
  return button;
}

function findingEntry(finding, position) {
  const facts = [finding.id, finding.nodeCount > 1 && count(finding.nodeCount, "node"),
                 finding.firstSeen && `since ${utc(finding.firstSeen)} UTC`,
                 finding.silenced && `silenced: ${finding.silenced}`].filter(Boolean).join(", ");
  const subject = finding.node || finding.switch || (data.groups[finding.group]?.name ?? finding.id);
  const button = searchButton("finding", subject,
    make("strong", "", make("span", "severity", finding.severity), finding.kind),
    make("span", "", finding.message), make("small", "", facts));
  button.dataset.key = position;
  const causes = finding.causes.map((name) => `Likely cause: ${name}`);
  const repair = [`${finding.kind}: ${finding.message}`, ...finding.cables, ...causes].join("\n");
  return make("div", `entry ${finding.severity}${finding.silenced ? " silenced" : ""}`, button, copyButton(repair, position));
}

function listFindings(findings, subject) {
  const entries = findings.slice(0, MOST_LISTED).map((f) => findingEntry(f, data.findings.indexOf(f)));
  // Whoever asks about one cause should not be sent to another.
  const own = data.causes.filter(([name]) => name === subject);
  const shared = data.causes.filter(([name]) => findings.some((f) => f.causes.includes(name)));
  const causes = (own.length > 0 ? own : shared).map(([name, sentence]) => {
    const button = searchButton("cause", name, make("strong", "", "Common cause"), sentence);
    button.dataset.key = `cause ${name}`;
    return make("div", "entry critical", button);
  });
  const all = count(data.findings.length, "finding");
  const title = make("h2", "", subject ? `${findings.length} of ${all}` : all);
  const more = findings.length - entries.length;
  const none = subject && findings.length === 0 ? `None concerns ${subject}.` : "";
  fill("findings", title, ...causes, ...entries,
       make("p", "", more > 0 ? `And ${more} more: search, or see "railyard check".` : none));
}

// Searching

// The names of one host list pattern, or null if it is malformed or stands for too many.
function expand(pattern) {
  let names = [""];
  for (const [i, part] of pattern.split(/\[([^\]]*)\]/).entries()) {
    const choices = i % 2 ? [] : [part];
    for (const range of i % 2 ? part.split(",") : []) {
      const [, low, high = low] = /^\s*(\d{1,15})\s*(?:-\s*(\d{1,15})\s*)?$/.exec(range) ?? [];
      if (!low || +high < +low || (choices.length + +high - low + 1) * names.length > MOST_NAMES) return null;
      for (let n = +low; n <= +high; ++n) choices.push(String(n).padStart(low.length, "0"));
    }
    names = names.flatMap((name) => choices.map((choice) => name + choice));
  }
  return names;
}

// For each word, a whole name comes first; failing that, any part of a name. A switch's name may hold blanks.
function findPlaces(query) {
  const named = (text) => (places.has(text) ? [places.get(text)] : []);
  const containing = (text) => [...places].filter(([name]) => name.includes(text)).map(([, place]) => place);
  const whole = named(query).length > 0 ? named(query) : containing(query);
  if (whole.length > 0) return {found: whole, missing: []};
  const found = new Set(), missing = [];
  for (const word of query.match(/(?:\[[^\]]*\]|[^\s,])+/g) ?? []) {
    const isList = word.includes("[");
    for (const name of (isList && expand(word)) || [word]) {
      const matches = named(name).length > 0 || isList ? named(name) : containing(name);
      if (matches.length === 0) missing.push(name);
      for (const place of matches) found.add(place);
    }
  }
  return {found: [...found], missing};
}

const elementsOf = (place) => (isSetOfNodes(place) ? place.nodes.map((node) => node.element)
                                                      : place.elements ?? (place.gone ? [] : [place.element]));

function showMatches(found, missing, byText) {
  const counts = [...groupBy(found, (place) => place.kind)].map(([kind, list]) => count(list.length, kind));
  if (byText.length > 0) return fill("matches", make("h2", "", `Found ${count(byText.length, "finding")}`));
  const more = missing.length > MOST_MISSING ? ` and ${missing.length - MOST_MISSING} more` : "";
  fill("matches", ...(found.length > 0 ? [make("h2", "", `Found ${counts.join(", ")}`)] : []),
       ...(missing.length > 0 ? [make("p", "", `Nothing matches ${missing.slice(0, MOST_MISSING).join(", ")}${more}`)] : []));
}

function highlight(found) {
  clearClass("found");
  for (const element of found.flatMap(elementsOf)) {
    element.classList.add("found");
    element.closest(".group")?.classList.add("found");
  }
  for (const group of data.groups) group.tile.classList.toggle("found", group.element.classList.contains("found"));
  document.body.classList.toggle("searching", document.querySelector(".group.found") !== null);
  const first = found.flatMap(elementsOf)[0];
  first?.scrollIntoView({block: "center"});
  if (first) makeTabStop(first);
}

// The address

const PANES = [document.querySelector("main"), document.querySelector("aside")];
let shown = {};
const usual = {find: "", open: "", job: "0", color: "health", size: nodes.length > MANY_NODES ? "small" : "medium"};
const addressed = () => ({...usual, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1)))});

function go(changes, replace = false) {
  const state = {...addressed(), ...changes};
  const encode = (text) => encodeURIComponent(text).replace(/%(5B|5D|2C)/g, decodeURIComponent);
  const hash = Object.keys(usual).filter((key) => state[key] !== usual[key])
    .map((key) => `${key}=${encode(state[key])}`).join("&");
  if (hash !== location.hash.slice(1)) {
    // For Back to return to.
    history.replaceState({tops: PANES.map((pane) => pane.scrollTop), key: document.activeElement.dataset.key}, "");
    history[replace ? "replaceState" : "pushState"](null, "", `#${hash}`);
  }
  show();
}

function resize(size) {
  const {top, bottom} = PANES[0].getBoundingClientRect();
  const inSight = (element) => element.getBoundingClientRect().bottom > top && element.getBoundingClientRect().top < bottom;
  const first = (selector) => [...PANES[0].querySelectorAll(selector)].find(inSight);
  const marked = first(".chosen") ?? first(".node.found, .switch.found");
  const uppermost = PANES[0].scrollTop > 0 ? first(".group, #uppers section") : null;
  byId("size").value = size;
  document.body.dataset.size = byId("size").value ||= usual.size;
  (marked ?? uppermost)?.scrollIntoView({block: marked ? "center" : "start"});
}

const withKey = (key) => key && [...document.querySelectorAll("[data-key]")].find((element) => element.dataset.key === key);

// `left` is where the reader was when last at this address.
function show(left) {
  const state = addressed(), before = shown;
  const focused = document.activeElement, chosen = document.querySelector("main .chosen, main .node.found");
  shown = state;
  if (state.size !== before.size) resize(state.size);
  byId("job").value = state.job;
  byId("job").value ||= usual.job;
  if (state.job !== before.job) drawJob(data.jobs[byId("job").value]);
  byId("color").value = data.load && state.color === "load" ? "load" : usual.color;
  if (state.color !== before.color) drawLoad(byId("color").value === "load");
  if (byId("search").value !== state.find) byId("search").value = state.find;
  const query = state.find.trim().toLowerCase();
  const {found, missing} = query ? findPlaces(query) : {found: [], missing: []};
  if (state.find !== before.find) highlight(found);
  const mentions = (f) => `${f.id} ${f.severity} ${f.kind} ${f.message}`.toLowerCase().includes(query);
  const byText = query && found.length === 0 ? data.findings.filter(mentions) : [];
  showMatches(found, missing, byText);

  const opened = places.get(state.open.toLowerCase());
  const place = opened ?? (found.length === 1 ? found[0] : undefined);
  clearClass("chosen");
  for (const element of place && !isSetOfNodes(place) ? elementsOf(place) : []) element.classList.add("chosen");
  if (opened && state.open !== before.open) elementsOf(opened)[0]?.scrollIntoView({block: "nearest"});
  showDetail(place, found);
  const subject = place?.name ?? (query && "this search");
  const about = byText.length > 0 && !place ? byText : findingsAbout(place ? [place] : found);
  listFindings(subject ? about : data.findings, subject);
  document.body.classList.toggle("narrowed", Boolean(subject));
  document.title = subject ? `${place?.name ?? state.find} - Rail map` : "Rail map";
  if (state.find !== before.find || state.open !== before.open) PANES[1].scrollTop = 0;

  // The side panel is drawn anew, so what had the focus there is gone.
  const kept = withKey(left?.key) || (focused.isConnected ? null : withKey(focused.dataset.key) ||
    document.querySelector("main .chosen") || chosen || byId("findings").querySelector("button"));
  if (kept?.closest(REGIONS)) makeTabStop(kept);
  kept?.focus({preventScroll: Boolean(subject)});
  left?.tops.forEach((top, i) => (PANES[i].scrollTop = top));
}

// Keys that are typed in a row make one entry of the history.
let typedAt = -Infinity;
function searchAsTyped(event) {
  const text = byId("search").value, last = shown.find;
  const goesOn = event.timeStamp - typedAt < 1500 && (text.startsWith(last) || text === last.slice(0, -1));
  go({find: text, open: ""}, goesOn);
  typedAt = event.timeStamp;
}

// The keyboard. Each of the three regions is one tab stop, and the arrows move within it.

const REGIONS = "#pods, #uppers, #overview";
const STOPS = "[role=button]:not(.many .leaf:not(.found, .chosen))";

function makeTabStop(element) {
  element.closest(REGIONS).querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
  element.tabIndex = 0;
}

function openPlace(element) {
  const place = placeOfElement.get(element);
  if (!place) return;
  makeTabStop(element);
  choose(place);
}

function moveInRegion(event) {
  const items = [...event.currentTarget.querySelectorAll(STOPS)];
  const at = items.indexOf(event.target);
  const blockOf = (item) => item.closest(".group, .switches, #overview > span");
  const inOtherBlock = (item) => blockOf(item) !== blockOf(event.target);
  const startOf = (item) => item && (blockOf(item).querySelector(".node") ?? blockOf(item).querySelector(STOPS));
  const next = {
    ArrowRight: () => items[at + 1], ArrowLeft: () => items[at - 1], Home: () => items[0], End: () => items.at(-1),
    ArrowDown: () => startOf(items.slice(at).find(inOtherBlock)),
    ArrowUp: () => startOf(items.slice(0, at).reverse().find(inOtherBlock)),
  }[event.key];
  const opens = event.key === "Enter" || event.key === " ";
  if (at < 0 || event.altKey || event.ctrlKey || event.metaKey || !(next || opens)) return;
  event.preventDefault();
  if (opens) return openPlace(event.target);
  const target = next() ?? event.target;
  makeTabStop(target);
  target.focus();
}

function takeShortcut(event) {
  if (event.key === "Escape") go({find: "", open: ""});
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
  byId("search").select();
}

// Starting

byId("summary").textContent = data.summary + (data.scannedAt ? `; as of ${utc(data.scannedAt)} UTC` : "");
byId("layout").textContent = "Each column is a node. " + (data.rails.length > 1
  ? `The rows are ${data.rails[0]} to ${data.rails.at(-1)}, from the top.` : `There is one rail, ${data.rails[0]}.`);
document.body.style.setProperty("--rails", data.rails.length);
document.body.style.setProperty("--stretch", Math.ceil(3 / data.rails.length));
data.jobs.forEach((job, position) => byId("job").append(new Option(job.title, position)));
byId("job").append(new Option("None", -1));
byId("job").parentNode.hidden = data.jobs.length === 0;
byId("color").parentNode.hidden = !data.load;
document.body.dataset.size = addressed().size;
drawPods();
drawDomains();
drawUppers();
for (const region of document.querySelectorAll(REGIONS)) {
  region.onclick = (event) => openPlace(event.target.closest("[role=button]"));
  region.onkeydown = moveInRegion;
  (region.querySelector(".node") ?? region.querySelector(STOPS))?.setAttribute("tabindex", 0);
}
for (const key of ["job", "color", "size"]) byId(key).onchange = () => go({[key]: byId(key).value});
byId("search").oninput = searchAsTyped;
byId("search").onchange = () => (typedAt = -Infinity);
document.onkeydown = takeShortcut;
window.onpopstate = window.onhashchange = () => {
  typedAt = -Infinity;
  show(history.state);
};
show();
