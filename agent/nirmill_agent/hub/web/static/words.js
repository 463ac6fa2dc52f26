// The page's language, and what the scripts say in it.

export const language = document.documentElement.lang;
export const words = JSON.parse(document.getElementById("pulse").dataset.words);
