// Updates a DOM subtree to match another, changing only the nodes that differ.

import { hasFocusedField } from "./keyboard.js";

const CLIENT_ATTRIBUTES = new Set(["open", "inert"]); // Set in the browser, never by a template.

const getNodeKey = (node) => [node.nodeName, node.id, node.dataset?.id, node.dataset?.key].join();

// An element with `data-client` is rendered by a script, and is left unchanged.
export function morphNode(node, source) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== source.data) node.data = source.data;
  } else if (!("client" in node.dataset)) {
    copyAttributes(node, source);
    morphChildren(node, source);
  }
}

function copyAttributes(element, source) {
  for (const name of element.getAttributeNames()) {
    if (!source.hasAttribute(name) && !CLIENT_ATTRIBUTES.has(name)) element.removeAttribute(name);
  }
  for (const { name, value } of source.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

// Existing nodes are never moved, because a move drops the focus.
function morphChildren(element, source) {
  const sourceChildren = [...source.childNodes];
  const sourceKeys = new Set(sourceChildren.map(getNodeKey));
  const unmatched = [];
  for (const child of [...element.childNodes]) {
    if (sourceKeys.has(getNodeKey(child))) unmatched.push(child);
    else removeUnlessFocused(child);
  }
  for (const sourceChild of sourceChildren) {
    const key = getNodeKey(sourceChild);
    const candidates = sourceChild.id ? unmatched : unmatched.slice(0, 1);
    const index = candidates.findIndex((child) => getNodeKey(child) === key);
    if (index < 0) {
      element.insertBefore(sourceChild, unmatched[0] ?? null);
    } else {
      unmatched.splice(0, index).forEach(removeUnlessFocused);
      morphNode(unmatched.shift(), sourceChild);
    }
  }
  unmatched.forEach(removeUnlessFocused);
}

// A node that contains the focused field stays until the first update after the field is blurred.
function removeUnlessFocused(node) {
  if (!hasFocusedField(node)) node.remove();
}
