// Building elements, and updating the page in place. A string only ever becomes a text node or an attribute's value.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown", "onpaste", "ontoggle"];

export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (key === "class") classes.push(value);
    else if (key === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (HANDLERS.includes(key)) element[key] = (event) => void value(event); // False would cancel the event.
    else element.setAttribute(key === "key" ? "data-key" : key, value === true ? "" : value);
  }
  if (classes.length) element.className = classes.join(" ");
  for (const child of nodes(children)) element.append(child);
  return element;
}

export function svg(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...nodes(children));
  return element;
}

/** Makes `parent` hold `children`. It keeps the nodes that are there, and with them focus, selection and typed text. */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(identity(node))) spare.set(identity(node), []);
    spare.get(identity(node)).push(node);
  }
  const kept = wanted.map((node) => update(spare.get(identity(node))?.shift(), node));
  for (const node of [...spare.values()].flat()) node.remove();
  let place = parent.firstChild;
  for (const node of kept) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/** A function that runs `draw` once before the next frame, however often it is called. */
export function drawing(signal, draw) {
  let due = false;
  return () => {
    if (due) return;
    due = true;
    requestAnimationFrame(() => {
      due = false;
      if (!signal.aborted) draw();
    });
  };
}

/** Tells a screen reader. */
export function announce(text) {
  document.getElementById("spoken").textContent = text;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== false && child != null && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function identity(node) {
  return `${node.nodeName}.${node.classList?.[0] ?? ""}#${node.dataset?.key ?? ""}`;
}

function update(old, node) {
  if (!old || old === node) return node;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name); // `open` is the reader's to set.
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style")
      old.style.cssText = value; // The content security policy forbids setting the attribute.
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = node[name];
  patch(old, [...node.childNodes]);
  return old;
}
