package metadata

import "millrace/broker/quota"

func (s *State) changeQuotas(changes []quota.Change) (err error) {
	if err = s.Needs(SecurityVersion, "quotas"); err == nil {
		s.Quotas, err = s.Quotas.With(changes)
	}
	return err
}
