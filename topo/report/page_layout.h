// The style and the fixed elements of the page that to_html writes, up to its scripts.
#pragma once

#include <string_view>

namespace railyard {

inline constexpr std::string_view kPageLayout = R"html(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Rail map</title>
<style>
:root {
  color-scheme: light dark;
  --page: #f4f6f9; --card: #fff; --ink: #1c2733; --faint: #5b6b7c; --line: #d8dfe7;
  --even: #a9c6de; --odd: #c9dceb; --leaf: #6b8299; --job: #14489c; --found: #00875a;
  --down: #d01c1c; --dead: #6d0a0a; --slow: #f59300; --errors: #d9bd00; --miscabled: #c02ad0;
  --w: 10px; --h: 8px; --gap: 1px;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #11161c; --card: #1a222b; --ink: #e2e9f0; --faint: #94a3b3; --line: #2e3a47;
    --even: #38536b; --odd: #2b4155; --job: #7db8ff; --found: #35d69b;
    --down: #ff5252; --dead: #ffb3b3; --miscabled: #e36bf0;
  }
}
body[data-size=small] { --w: 3px; --h: 3px; --gap: 0px; }
body[data-size=large] { --w: 18px; --h: 14px; }
* { box-sizing: border-box; }
[hidden] { display: none !important; }
body {
  margin: 0; height: 100vh; background: var(--page); color: var(--ink);
  font: 14px/1.4 system-ui, sans-serif;
  display: grid; grid-template: auto minmax(0, 1fr) / minmax(0, 1fr) 380px;
}
header {
  grid-column: 1 / -1; display: flex; flex-wrap: wrap; align-items: center; gap: 8px 16px;
  padding: 10px 16px; background: var(--card); border-bottom: 1px solid var(--line);
}
h1 { margin: 0; font-size: 18px; }
h2 { margin: 0 0 6px; font-size: 14px; overflow-wrap: anywhere; }
h3 { margin: 0 0 4px; font-size: 12px; white-space: nowrap; }
small, #summary, #legend { color: var(--faint); font-weight: normal; }
small { margin-left: 6px; font-size: 12px; }
#summary { flex: 1 1 320px; }
#search { width: 240px; }
input, select {
  font: inherit; padding: 4px 8px; max-width: 260px; color: inherit; background: var(--page);
  border: 1px solid var(--line); border-radius: 5px;
}
main, aside { overflow: auto; padding: 12px 16px; }
aside { background: var(--card); border-left: 1px solid var(--line); }
aside section { margin-bottom: 18px; }
aside p { margin: 0; overflow-wrap: anywhere; }
#legend { display: flex; flex-wrap: wrap; gap: 2px 14px; margin-bottom: 10px; font-size: 12px; }
#legend b { display: inline-block; width: 10px; height: 10px; margin-right: 5px; }
#pods { display: flex; flex-wrap: wrap; gap: 14px 22px; }
.groups { display: flex; flex-wrap: wrap; gap: 6px; }
.group { padding: 6px 8px 8px; background: var(--card); border: 1px solid var(--line); border-radius: 6px; }
[data-size=small] .group { padding: 1px 4px 4px; border-radius: 3px; }
[data-size=small] h3 { margin: 0; font-size: 10px; }
[data-size=small] h3 small { display: none; }
.group.faulty { border-color: var(--slow); }
.group.in-job { outline: 2px solid var(--job); outline-offset: 0; }
.group.found { outline: 2px solid var(--found); }
.body { display: flex; gap: 5px; }
.nodes { display: flex; flex-wrap: wrap; gap: 4px var(--gap); }
.node, .leaves {
  position: relative; flex: none; height: calc(var(--rails) * var(--h) * var(--stretch));
  --row: calc(var(--h) * var(--stretch));
}
.node {
  width: var(--w); cursor: pointer;
  background: repeating-linear-gradient(var(--even) 0 var(--row), var(--odd) 0 calc(2 * var(--row)));
}
.leaves { width: max(6px, var(--w)); }
.node b, .leaves b { position: absolute; inset: calc(var(--rail) * var(--row)) 0 auto; height: var(--row); }
.leaves b { height: calc(var(--row) - var(--gap)); border-radius: 2px; }
[data-size=small] .node b:not(.job) { z-index: 1; inset-inline: -1px; margin-top: -1px; height: 5px; }
.node:hover, .node.chosen { outline: 2px solid var(--ink); z-index: 2; }
.node.found { outline: 2px solid var(--found); z-index: 2; }
.searching .group:not(.found) { opacity: .35; }
.leaf { background: var(--leaf); }
.job { background: var(--job); }
.down { background: var(--down); }
.dead { background: var(--dead); }
.slow, .leaf-fault { background: var(--slow); }
.errors { background: var(--errors); }
.miscabled { background: var(--miscabled); }
.no-leaf { border: 2px solid var(--down); }
#overview { display: flex; flex-wrap: wrap; gap: 5px; }
#overview span { display: flex; flex-wrap: wrap; gap: 1px; }
#overview b { width: 8px; height: 8px; background: var(--even); cursor: pointer; }
#overview .in-job { background: var(--job); }
#overview .faulty { background: var(--slow); }
#overview .found { background: var(--found); }
table { width: 100%; margin: 6px 0; border-collapse: collapse; font-size: 12px; }
th, td { padding: 2px 6px 2px 0; text-align: left; vertical-align: top; border-top: 1px solid var(--line); }
td:last-child { overflow-wrap: anywhere; }
tr.unsound { color: var(--down); font-weight: bold; }
.finding {
  display: block; width: 100%; margin-bottom: 6px; padding: 5px 9px; text-align: left;
  font: inherit; font-size: 12px; color: inherit; background: var(--page); cursor: pointer;
  border: 0; border-left: 3px solid var(--slow); overflow-wrap: anywhere;
}
.finding strong { display: block; }
.finding:hover { background: var(--line); }
@media (max-width: 800px), print {
  body { display: block; height: auto; print-color-adjust: exact; }
}
</style>
</head>
<body>
<header>
  <h1>Rail map</h1>
  <span id="summary"><noscript>This page needs JavaScript to draw the map.</noscript></span>
  <input id="search" type="search" aria-label="Search" placeholder="Node, host list or switch">
  <select id="job" aria-label="Job to draw" hidden></select>
  <select id="size" aria-label="Size">
    <option>small</option><option>medium</option><option>large</option>
  </select>
</header>
<main>
  <div id="legend">
    <span>Each column is a node and each row a rail.</span>
    <span><b class="leaf"></b>leaf switch</span>
    <span><b class="no-leaf"></b>no leaf</span>
    <span><b class="down"></b>down</span>
    <span><b class="dead"></b>dead</span>
    <span><b class="slow"></b>slow, or a fault at the leaf</span>
    <span><b class="errors"></b>errors</span>
    <span><b class="miscabled"></b>miscabled</span>
    <span><b class="job"></b>job</span>
  </div>
  <div id="pods"></div>
</main>
<aside>
  <section id="matches" role="status" hidden></section>
  <section id="drawn" hidden></section>
  <section id="detail" hidden></section>
  <section id="all-groups" hidden><h2>All groups</h2><div id="overview"></div></section>
  <section id="findings"></section>
</aside>
)html";

}  // namespace railyard
