// For both pages. Their data holds text from users and the fabric, which must never be parsed as HTML.
"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function fill(id, ...children) {
  byId(id).replaceChildren(...children);
  byId(id).hidden = children.length === 0;
}

const count = (n, noun) => `${n.toLocaleString("en-US")} ${noun}${n === 1 ? "" : /ch$/.test(noun) ? "es" : "s"}`;
const utc = (seconds) => new Date(seconds * 1000).toJSON()?.slice(0, 16).replace("T", " ");
const tableRow = (tag, className, cells) => make("tr", className, ...cells.map((c) => make(tag, "", c)));
