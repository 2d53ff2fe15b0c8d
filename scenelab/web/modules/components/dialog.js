// Modal dialogs that the browser's Back button closes.
//
// Each open dialog has one history entry, whose state holds the number of open dialogs.

const openDialogs = [];
let isTraversingHistory = false;

// A reload keeps the history entries, but no dialog.
if (getHistoryDepth() > 0) synchronizeHistory();

addEventListener("popstate", () => {
  if (isTraversingHistory) isTraversingHistory = false;
  else for (const dialog of openDialogs.splice(getHistoryDepth()).reverse()) dialog.close();
  synchronizeHistory();
});

/** Show `dialog` as a modal, unless it is open. It may be closed in any way, such as by Escape. */
export function openDialog(dialog) {
  if (dialog.open) return;
  removeClosedDialogs();
  dialog.addEventListener("close", handleClose);
  dialog.showModal();
  openDialogs.push(dialog);
  synchronizeHistory();
}

function handleClose() {
  removeClosedDialogs();
  synchronizeHistory();
}

function removeClosedDialogs() {
  openDialogs.splice(0, Infinity, ...openDialogs.filter((dialog) => dialog.open));
}

function getHistoryDepth() {
  return history.state?.dialogCount ?? 0;
}

/** Add or leave history entries until there is one for each open dialog. */
function synchronizeHistory() {
  if (isTraversingHistory) return; // The popstate listener calls this again.
  const depth = getHistoryDepth();
  if (depth > openDialogs.length) {
    isTraversingHistory = true;
    history.go(openDialogs.length - depth);
  }
  for (let dialogCount = depth + 1; dialogCount <= openDialogs.length; dialogCount += 1) {
    history.pushState({ dialogCount }, "");
  }
}
