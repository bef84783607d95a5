fn scrubbed(name: &str, text: &str) -> String {
    super::settings(name.as_ref(), text).text
}

#[test]
fn an_npmrc_keeps_its_registry() {
    let text =
        "registry=https://me:pw@r.example/\n//r.example/:_authToken=x\n; _auth=y\n_password=z\n";
    assert_eq!(scrubbed(".npmrc", text), "registry=https://r.example/\n");
    let yarn = "registry \"https://r.example\"\n\"//r.example/:_authToken\" \"a/b\"\n";
    assert_eq!(
        scrubbed(".yarnrc", yarn),
        "registry \"https://r.example\"\n"
    );
}

#[test]
fn proxies_are_left_out_and_registries_stay() {
    let pip =
        "[global]\nproxy = me:pw@p:8080\nProxy: me:pw@p/\nhttps-proxy=\n  me:pw@p\nretries = 1\n";
    assert_eq!(scrubbed("pip.conf", pip), "[global]\nretries = 1\n");
    let cargo = "[http]\nproxy = 'me:pw@p:8080'\n[source.proxy]\na = 1\n";
    assert_eq!(
        scrubbed("config.toml", cargo),
        "http = {}\nsource = { proxy = { a = 1 } }\n"
    );
    let kept = "GOPROXY=https://r.example\n@proxy:registry=https://proxy.example\n";
    assert_eq!(scrubbed("env", kept), kept);
}

#[test]
fn toml_is_scrubbed_at_any_depth() {
    let text = "# token = 'old'\n[registries.a]\ntoken = '''\nx'''\njobs = 2 # old\n\
                [[index]]\nurl = 'https://me:pw@r.example'\n[pypi-token]\nmine = 'x'\n";
    assert_eq!(
        scrubbed("config.toml", text),
        "registries = { a = { jobs = 2 } }\nindex = [{ url = \"https://r.example\" }]\n"
    );
}

#[test]
fn yaml_is_scrubbed_in_any_style() {
    let text = "npmAuthIdent: >\n  hush\nnpmScopes: {a: {npmAuthToken: hush, b: 1}} # hush\n\
                channels: [main, 'https://r.example/t/hush/c']\n";
    assert_eq!(
        scrubbed(".yarnrc.yml", text),
        "---\nnpmScopes:\n  a:\n    b: 1\nchannels:\n  - main\n"
    );
}

#[test]
fn maven_keeps_its_mirrors_and_loses_its_servers() {
    let text = "<settings xmlns='x'><!-- hush --><servers><server><id>hush</id></server></servers>\
                <mirror><url>https://me:hush@r.example/?a&amp;b</url></mirror>\
                <properties><gpg.passphrase>hush</gpg.passphrase></properties></settings>";
    assert_eq!(
        scrubbed("settings.xml", text),
        "<settings><mirror><url>https://r.example/?a&amp;b</url></mirror>\
         <properties></properties></settings>\n"
    );
}
