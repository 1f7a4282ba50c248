package console

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"slices"

	"millrace/broker/admin"
	"millrace/broker/console/client"
	"millrace/broker/console/webapi"
	"millrace/broker/registry/readable"
)

func (s *server) subjects(ctx context.Context, r *http.Request) (webapi.List[admin.Subject], error) {
	reply, err := s.Registry()(ctx, admin.SchemaRequest{List: true})
	if err != nil {
		return webapi.List[admin.Subject]{}, err
	}
	matches := webapi.SearchFilter(r)
	return webapi.PageOf(r, slices.DeleteFunc(reply.Subjects, func(subject admin.Subject) bool { return !matches(subject.Name) }))
}

type subjectReply struct {
	admin.Subject
	Schema admin.Schema `json:"schema"` // the version that was asked for, indented
}

func (s *server) subject(ctx context.Context, r *http.Request) (subjectReply, error) {
	version, err := webapi.Number(r, "version", 0, math.MaxInt32)
	if err != nil {
		return subjectReply{}, err
	}
	reply, err := s.Registry().Get(ctx, r.URL.Query().Get("name"), int32(version))
	if err != nil {
		return subjectReply{}, err
	}
	reply.Schema.Text, reply.Schema.Imports = readable.Indented(reply.Schema), nil
	return subjectReply{reply.Subject, *reply.Schema}, nil
}

func (s *server) comparison(ctx context.Context, r *http.Request) (readable.Comparison, error) {
	from, fromErr := webapi.Number(r, "from", 0, math.MaxInt32)
	to, toErr := webapi.Number(r, "to", 0, math.MaxInt32)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return readable.Comparison{}, err
	}
	compared, err := s.Registry().Compare(ctx, r.URL.Query().Get("name"), int32(from), int32(to))
	return compared, client.RegistryError(err)
}

func (s *server) checkSchema(ctx context.Context, r *http.Request) (admin.SchemaReply, error) {
	draft, err := webapi.Body[admin.SchemaDraft](r)
	if err != nil {
		return admin.SchemaReply{}, err
	}
	return s.Registry()(ctx, admin.SchemaRequest{Check: &draft})
}

func (s *server) registerSchema(ctx context.Context, r *http.Request) (admin.SchemaVersion, error) {
	if s.settings.Registry == "false" {
		return admin.SchemaVersion{}, webapi.Failf(http.StatusForbidden,
			"this node has schema.registry.enable=false; use 'millrace schema register'")
	}
	draft, err := webapi.Body[admin.SchemaDraft](r)
	if err != nil {
		return admin.SchemaVersion{}, err
	}
	reply, err := s.Registry()(ctx, admin.SchemaRequest{Register: &draft})
	if err != nil {
		return admin.SchemaVersion{}, err
	}
	return reply.Schema.SchemaVersion, nil
}
