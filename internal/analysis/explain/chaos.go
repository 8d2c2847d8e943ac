package explain

import "github.com/reprise-dev/reprise/internal/analysis/races"

// explainChaos comes last, since it moves.
func (s *explainer) explainChaos() (err error) {
	failure := races.Failure{None: s.report.Cause == Success}
	for _, step := range s.report.Trail {
		failure.Addresses = append(failure.Addresses, step.Address)
	}
	s.report.Chaos, err = races.Examine(s.Scene, failure)
	return err
}
