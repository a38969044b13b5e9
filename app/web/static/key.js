// The API key. It lasts as long as the tab, and goes nowhere but the Authorization header.

import { $ } from "./dom.js";

const ITEM = "fieldcast-api-key";
let asking = null;

export const storedKey = () => sessionStorage.getItem(ITEM);

export const authorisation = () => (storedKey() ? { Authorization: `Bearer ${storedKey()}` } : {});

export function offerToForget() {
  $("forget").hidden = !storedKey();
  $("forget").onclick = () => {
    sessionStorage.removeItem(ITEM);
    location.reload(); // What the key showed goes with it.
  };
}

/** Whether a key was entered. Requests that are turned away together share one question. */
export function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = $("key-dialog");
    $("key-note").textContent = storedKey()
      ? "The server did not accept that key."
      : "It is one of the server's FIELDCAST_API_KEYS, and is kept until you close this tab.";
    dialog.returnValue = "";
    dialog.onclose = () => {
      const entered = dialog.returnValue === "entered";
      if (entered) sessionStorage.setItem(ITEM, $("key").value.trim());
      $("key").value = "";
      asking = null;
      offerToForget();
      resolve(entered);
    };
    dialog.showModal();
  });
  return asking;
}
