// The replies of the Go package above. A figure of -1 is unknown, or not for this user to see.

export interface Page<Row> { rows: Row[]; page: number; size: number; total: number }
interface Warned { warnings: string[] | null }

/** Some counters, by node. */
export type Readings = Record<string, { millis: number; counts: Record<string, number> }>;

export interface Disk { path: string; lost: boolean; stalled: boolean; free: number; total: number; unsynced: number }
export interface ClusterNode {
  id: number; up: boolean; ready: boolean; stopping: boolean; draining: boolean; disk_full: boolean; disk_stalled: boolean; problem?: string;
  rack: string; address: string; controller_voter: boolean; leaders: number; replicas: number; disks: Disk[];
}
export interface Attention {
  topic: string; partition: number; leader: number; why?: string; under_replicated: boolean;
  replicas: number[]; min_in_sync: number; under_min_in_sync: boolean; one_replica: boolean; no_witness?: { why: string };
  suspects?: number[]; damaged?: number[]; moving?: { copied_bytes: number; total_bytes: number };
}
export interface Cluster extends Warned {
  id: string; controller: { leader: number; why?: string }; nodes: ClusterNode[];
  partitions: number; leaderless: number; underReplicated: number; attention: Page<Attention>; healthy: boolean; problems: string[];
  errors: Readings;
}
export interface Counters { millis: number; requests: number; produced: number; fetched: number; latency: number[] }
export interface Traffic { nodes: Record<string, Counters>; bounds: number[] }

export interface RemoteUsage { bytes: number }
export interface Topic {
  name: string; internal: boolean; partitions: number; replicas: number; leaderless: number; underReplicated: number;
  records: number; lag: number; bytes: number; cached: number; remote?: RemoteUsage; traffic: Readings | null;
}
export interface Replica { node: number; inSync: boolean; down: boolean; lag: number }
export interface Partition {
  partition: number; leader: number; replicas: Replica[]; start: number; end: number; bytes: number; cached: number; remote?: RemoteUsage;
}
export interface ScheduleCounts { pending: number; next_due_ms: number | null; overdue_ms: number; refused: number; ignored: number }
export interface SchedulePartition { partition: number; counts: ScheduleCounts | null; unknown?: string; blocked?: string }
export interface Schedule { target: string; partitions: SchedulePartition[] }
export interface Setting { name: string; value: string | null; own: boolean }

/** The start of a key or a value, in base64, and the size of the whole. */
export interface Field { bytes: string; size: number; schema?: SchemaVersion & { id: number; type: string; json?: Field; why?: string } }
export interface Header { key: Field | null; value: Field | null }
export interface Entry {
  partition: number; offset: number; timestamp: number; key: Field | null; value: Field | null; headerCount: number; headers?: Header[];
}
export interface Entries extends Warned {
  records: Entry[]; before: string; after: string; older: number; newer: number; searched: number; omitted: number;
  indexed: boolean; foreign: boolean; unread: number; recreated: boolean; jumps: string[] | null;
}

/** Only share groups have these. */
export interface Counts { inFlight: number; retrying: number; archiving: number; dead: number; blocked?: string }
export interface Group {
  name: string; state: string; type: string; coordinator: number; members: number; topics: string[]; lag: number; counts?: Counts;
}
export interface Member { id: string; client: string; host: string; partitions: number }
export interface Progress {
  topic: string; partition: number; committed: number; end: number; lag: number; member: string; members: number; counts?: Counts;
}

export interface SchemaVersion { subject: string; version: number }
export interface Reference extends SchemaVersion { name: string }
export interface Subject { name: string; type: string; versions: number[]; id: number; compatibility: string }
export interface Schema extends SchemaVersion { id: number; guid: string; type: string; text: string; references: Reference[] }
export interface Draft { subject: string; type: string; text: string; references: Reference[] }
export interface Verdict { compatible: boolean; why?: string }
export interface Comparison { from: number; to: number; diff: string[]; backward: Verdict; forward: Verdict }
export interface Encoding extends SchemaVersion { message: string }

export interface TopicIdentity { topic: string; id: string }
/** Its offsets are decimal strings. */
export interface PartitionReset { partition: number; previous: string; offset: string; end: string }
export interface ResetPlan { group: string; topics: (TopicIdentity & { partitions: PartitionReset[] })[] }
export interface User { name: string; mechanisms: string[] }
export interface ACL { principal: string; permission: string; operation: string; resource: string; name: string; pattern: string; host: string }
export interface EntityName { name?: string; default?: boolean }
export interface Entity { user?: EntityName; client?: EntityName; ip?: EntityName }
export interface Quota extends Entity { rates: Record<string, number> }

export interface Reads {
  session: { principal: string; node: number; mode: "read-only" | "write" | "manage"; seesCluster: boolean; seesQuotas: boolean };
  topic: TopicIdentity & { partitions: number };
  "reset-plan": ResetPlan;
  users: Page<User>;
  acls: Page<ACL> & { operations: Record<string, string[]> };
  quotas: Page<Quota>;
  cluster: Cluster;
  traffic: Traffic;
  topics: Page<Topic> & Warned;
  partitions: Page<Partition> & Warned & { topic: Topic; schedule?: Schedule };
  settings: Setting[];
  records: Entries;
  subjects: Page<Subject>;
  subject: Subject & { schema: Schema };
  comparison: Comparison;
  groups: Page<Group> & Warned & { partial: boolean };
  group: Group & Warned & { memberRows: Member[]; uncommitted: number; pastEnd: number; offsets: Page<Progress>; settings: Setting[] | null };
}

export interface NewRecord {
  topic: string; partition: number | null; key: string | null; value: string | null; headers: { key: string; value: string }[];
  keySchema: Encoding | null; valueSchema: Encoding | null;
}
export interface Producer { producer: string; partition: number }

interface Change<Request> { request: Request; reply: Record<string, never> }

export interface Writes {
  settings: Change<{ topic: string; settings: Record<string, string | null>; validateOnly: boolean }>;
  partitions: Change<TopicIdentity & { partitions: number; validateOnly: boolean }>;
  "topic-deletion": Change<TopicIdentity>;
  reset: Change<ResetPlan>;
  users: Change<{ name: string; password: string; exists: boolean }>;
  "user-deletion": Change<{ name: string }>;
  acls: Change<{ acls: ACL[]; validateOnly: boolean }>;
  "acl-deletion": Change<ACL>;
  quotas: { request: Entity & { rates: Record<string, string>; validateOnly: boolean }; reply: Quota };
  schemas: { request: Draft; reply: SchemaVersion };
  "schema-check": { request: Draft; reply: { subject: Omit<Subject, "versions"> & { versions: number[] | null }; problems?: string[] } };
  topics: {
    request: { name: string; partitions: number | null; replicas: number | null; settings: Record<string, string> };
    reply: { name: string; partitions: number };
  };
  producers: { request: Pick<NewRecord, "topic" | "partition" | "key" | "keySchema">; reply: Producer };
  records: {
    request: NewRecord & Producer;
    reply: { partition: number; offset: number };
  };
}
