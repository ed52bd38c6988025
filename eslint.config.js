import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["**/target"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      // Names come from players and games, and must stay text.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
  { files: ["e2e/**"], languageOptions: { globals: globals.node } },
];
