/** Renders the overview, which begins with what does not work, and the results of a search. */

import { usePolling } from "./api.ts";
import { Badge, Card, Facts, Notices, Title } from "./components.tsx";
import { useQuery } from "./route.ts";
import { FoundObjects, Rows } from "./tables.tsx";

export function Overview() {
  const live = usePolling("overview", {}, 3000);
  // This reads the metadata of every Secret, so it is rare.
  const links = usePolling("links", {}, 60_000).data?.links ?? [];
  const blocked = links.filter(({ state }) => state.status === "False").length;
  const { counts = [], problems = [], components = [] } = live.data ?? {};
  const broken = counts.reduce((sum, each) => sum + each.broken, components.length + blocked);
  return (
    <>
      <Title text="Overview">
        {live.data && (
          <Badge status={broken > 0 ? "False" : "True"}>
            {broken === 0 ? "No problems" : broken === 1 ? "1 problem" : `${broken} problems`}
          </Badge>
        )}
      </Title>
      <Notices {...live} />
      {live.data && (
        <>
          {components.length > 0 && (
            <Rows title="Cladding's components" columns={["Name", "Ready pods", "State"]} rows={components} />
          )}
          {blocked > 0 && (
            <p class="note">
              <a href="#/sharing">{blocked === 1 ? "1 link is" : `${blocked} links are`} blocked</a>, so a
              Secret or a ConfigMap does not get its data.
            </p>
          )}
          <Card title="Problems">
            <FoundObjects
              objects={problems}
              empty="No tenant, environment, build, function, route or trigger reports a problem."
            />
          </Card>
          <Facts
            label="Totals"
            facts={counts.map(({ kind, all, broken }) => [
              `${kind}s`,
              <>
                <b>{all.toLocaleString()}</b>{" "}
                {broken > 0 && <Badge status="False">{broken.toLocaleString()}</Badge>}
              </>,
            ])}
          />
        </>
      )}
    </>
  );
}

export function Search() {
  const text = useQuery()[0]("text");
  const live = usePolling("search", { text }, 5000);
  const { found = [], total = 0 } = live.data ?? {};
  return (
    <>
      <Title text="Search">
        {total > found.length && (
          <span class="quiet">
            The first {found.length} of {total}
          </span>
        )}
      </Title>
      <Notices {...live} />
      {live.data && (
        <Card title="Results">
          <FoundObjects
            objects={found}
            empty={text.trim() ? `Nothing matches "${text}".` : "Type a name or a path."}
          />
        </Card>
      )}
    </>
  );
}
