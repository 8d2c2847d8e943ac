-- Settings for nvim-dap. Go backwards with require("dap").step_back() and require("dap").reverse_continue().
local dap = require("dap")

dap.adapters.reprise = { type = "executable", command = "reprise", args = { "dap" } }

for _, language in ipairs({ "c", "cpp", "rust" }) do
  dap.configurations[language] = vim.list_extend(dap.configurations[language] or {}, {
    { type = "reprise", request = "launch", name = "reprise: debug the latest recording" },
    {
      type = "reprise",
      request = "launch",
      name = "reprise: record and debug",
      cwd = "${workspaceFolder}",
      program = function()
        return vim.fn.input("Program: ", vim.fn.getcwd() .. "/", "file")
      end,
    },
  })
end
