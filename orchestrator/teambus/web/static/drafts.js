// What a person has typed or attached, and not yet sent. It lasts as long as the tab.

const filesByKey = new Map();
const nameOf = (key) => `teambus-draft ${JSON.stringify(key)}`;

/** The tab's storage is small. What does not fit lasts only until a reload. */
export function keep(name, text) {
  try {
    sessionStorage.setItem(name, text);
  } catch {
    sessionStorage.removeItem(name);
  }
}

/** `key` is any JSON value. Gives null if nothing was typed. */
export const draft = (key) => sessionStorage.getItem(nameOf(key));
export const keepDraft = (key, text) => keep(nameOf(key), text);
export const dropDraft = (key) => sessionStorage.removeItem(nameOf(key));

/** The attributes of an `input` that keeps what is typed into it. */
export const keeping = (key) => ({ value: draft(key), oninput: ({ target }) => keepDraft(key, target.value) });

export function keepFiles(key, files) {
  filesByKey.set(nameOf(key), files);
  keepDraft([key, "files"], JSON.stringify(files.map((file) => file.name)));
}

/** A browser lets go of chosen files at a reload. `lost` names those, so that nobody sends a message without them. */
export function draftFiles(key) {
  const files = filesByKey.get(nameOf(key));
  return { files: files ?? [], lost: files ? [] : JSON.parse(draft([key, "files"]) ?? "[]") };
}
