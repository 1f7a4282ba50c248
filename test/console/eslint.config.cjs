"use strict";

const js = require("@eslint/js");

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

module.exports = [
  { ignores: ["uplot/", "*.cjs"] },
  js.configs.recommended,
  {
    rules: {
      curly: "error",
      eqeqeq: "error",
      "no-eval": "error",
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message: "Build elements with h()." }))],
      "no-shadow": "error",
      "no-undef": "off", // the type checker knows the browser's names
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
