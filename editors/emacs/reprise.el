;;; reprise.el --- Settings for dape  -*- lexical-binding: t -*-

;; M-x dape RET reprise RET opens the latest recording.  To record first, add :program "./a.out".

(require 'dape)

(add-to-list 'dape-configs
             '(reprise
               modes (c-mode c-ts-mode c++-mode c++-ts-mode rust-mode rust-ts-mode)
               ensure dape-ensure-command
               command "reprise"
               command-args ("dap")
               command-cwd dape-command-cwd
               :type "reprise"
               :request "launch"))

;; Dape has no commands of its own that go backwards.

(defun reprise-step-back ()
  "Go back one line."
  (interactive)
  (dape--next-like-command (dape--live-connection 'stopped) "stepBack"))

(defun reprise-reverse-continue ()
  "Run backwards to a breakpoint."
  (interactive)
  (dape--next-like-command (dape--live-connection 'stopped) "reverseContinue"))

(provide 'reprise)
