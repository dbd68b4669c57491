// The latent walk: shows the precomputed decoding of each slider's position. Text never passes through innerHTML.

function showDecoding(slider, index) {
  const value = JSON.parse(slider.dataset.values)[index].toFixed(2);
  const words = JSON.parse(slider.dataset.decodings)[index].split(" ");
  const referenceWords = slider.closest("form").querySelector(".walk-reconstruction").textContent.split(" ");
  const nodes = words.flatMap((word, position) => {
    const element = document.createElement(word === referenceWords[position] ? "span" : "mark");
    element.textContent = word;
    return [" ", element];
  });
  slider.querySelector(".walk-decoding").replaceChildren(...nodes.slice(1));
  slider.querySelector(".walk-value").textContent = value.replace("-", "−");
  slider.querySelector("input").setAttribute("aria-valuetext", value);
}

for (const slider of document.querySelectorAll(".walk-slider")) {
  const input = slider.querySelector("input");
  input.addEventListener("input", () => showDecoding(slider, input.value));
  input.form.addEventListener("reset", () => showDecoding(slider, input.defaultValue));
  showDecoding(slider, input.value);
}

for (const walk of document.querySelectorAll(".walk")) {
  const select = walk.querySelector("select");
  select.addEventListener("change", () => {
    walk.querySelectorAll("form").forEach((form, index) => (form.hidden = index !== select.selectedIndex));
  });
}
